DIST_ARCHITECTURES := amd64 arm64
DIST_VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)

.PHONY: dist
dist: ## Build static unstick binaries for linux/amd64 and linux/arm64 in _build/dist
	@set -e; for arch in $(DIST_ARCHITECTURES); do echo "building _build/dist/unstick-linux-$$arch"; \
		CGO_ENABLED=0 GOOS=linux GOARCH=$$arch go build -trimpath -ldflags '-s -w -X main.version=$(DIST_VERSION)' \
			-o _build/dist/unstick-linux-$$arch ./cmd/unstick; done
	cd _build/dist && sha256sum unstick-linux-* > SHA256SUMS
