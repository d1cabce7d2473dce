# What users install. CONTRIBUTING.md has the steps of a release.

DIST_ARCHITECTURES := amd64 arm64
DIST_VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
DIST_DIR ?= _build/dist
DIST_BUILD = CGO_ENABLED=0 GOOS=linux go build -trimpath -buildvcs=false -ldflags '-s -w -X main.version=$(DIST_VERSION)'

.PHONY: dist release

dist: ## Build the static commands for linux/amd64 and linux/arm64 in _build/dist
	@set -e; for arch in $(DIST_ARCHITECTURES); do for command in unstick unstick-patch; do echo "building $$command-linux-$$arch"; \
		GOARCH=$$arch $(DIST_BUILD) -o $(DIST_DIR)/$$command-linux-$$arch ./cmd/$$command; done; done
	@cd $(DIST_DIR) && sha256sum unstick-* >SHA256SUMS

# The two values go through the environment, so that the script sees and refuses whatever they hold, a dollar sign too.
release: export RELEASE_VERSION := $(value VERSION)
release: export RELEASE_REGISTRY := $(value REGISTRY)
release: ## Build all the files of a release in _build/release/VERSION [VERSION=v0.2.0 REGISTRY=registry.example.com/team]
	@hack/release.sh "$$RELEASE_VERSION" "$$RELEASE_REGISTRY"
