# Tests and the demo mount, always in a private mount namespace. Without root they use sudo if it needs
# no password, and otherwise a user namespace, in which the tests that need devices say that they are skipped.
SUDO := $(shell [ "$$(id -u)" != 0 ] && sudo -n true 2>/dev/null && echo sudo -E)
# The tests mostly wait for the kernel, so more packages than cores run at once. Vetting is left to lint.
GO_TEST := go test -count=1 -p 4 -vet=off -timeout 20m $(if $(SUDO),-exec "$(SUDO) env PATH=$$PATH:/usr/sbin:/sbin")
RACE_TEST := CGO_ENABLED=1 $(GO_TEST) -race
export PATH := $(PATH):/usr/sbin:/sbin
# The linter's cache keeps absolute paths. Shared with another checkout, it reports that one's files and misses their nolint comments.
export GOLANGCI_LINT_CACHE := $(CURDIR)/_build/lint-cache

LIBRARY := ./emptydir/... ./mountutil/... ./subpath/... ./volumepathhandler/... ./reconstruct/...
PLATFORMS := linux/amd64 linux/arm64 linux/s390x linux/ppc64le windows/amd64 darwin/arm64

.DEFAULT_GOAL := help
.PHONY: help tools test demo bench bench-small mutants fuzz lint lint-root lint-test lint-agent shellcheck cross cross-check consumer release-check

# Compiling Kubernetes is most of a first run, and takes a third less without inlining and debug information.
# These targets share the flags, and so the build cache. Benchmarks and shipped binaries are built in full.
QUICK_BUILD := '-gcflags=all=-l -dwarf=false'
QUICK_TARGETS := test demo lint-root lint-test lint-agent cross cross-check consumer release-check
$(QUICK_TARGETS): export GOFLAGS += $(QUICK_BUILD)
# The compiler and the linters spend much of their time collecting garbage.
$(QUICK_TARGETS): export GOGC ?= 400
# The tests build the programs without cgo, as they are shipped. With cgo elsewhere, Kubernetes would be compiled twice.
$(QUICK_TARGETS): export CGO_ENABLED := 0

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | sed 's/:.*## /\t/' | expand -t 22

tools:
	@hack/need-tools.sh

test: export UNSTICK_TEST_SKIPS := $(CURDIR)/_build/skipped-tests
test: tools ## Run all tests with the race detector, then the library's again on each fallback
	@mkdir -p _build && : >"$$UNSTICK_TEST_SKIPS"
	@# Two go commands that start together would each compile the standard library for the race detector.
	@CGO_ENABLED=1 go build -race testing net/http
	+@$(TOGETHER) test-first-lane test-second-lane
	@sort -u "$$UNSTICK_TEST_SKIPS"

# The parts of test mostly wait, so several run together. All at once would starve the tests that measure time,
# so there are two lanes of about the same length.
TOGETHER = $(MAKE) --no-print-directory --jobs --keep-going --output-sync
.PHONY: test-first-lane test-second-lane test-root test-promises-and-driver test-parsers test-against-kubernetes test-agent

test-first-lane: test-root
	+@$(TOGETHER) $(foreach features,statmount all,test-library-without-$(features) test-promises-without-$(features))

test-second-lane: test-promises-and-driver
	+@$(TOGETHER) test-parsers test-against-kubernetes test-agent

test-root:
	$(RACE_TEST) $$(go list ./... | grep -v -e /cmd/unstick-patch -e /podlist)

test-promises-and-driver:
	cd test && $(RACE_TEST) ./promises ./csidriver/...

# The run without any feature has the fallback for statmount too, so only that one pays for the race detector.
FALLBACK_TEST = $(if $(filter all,$*),$(RACE_TEST),$(GO_TEST))

test-library-without-%:
	UNSTICK_DISABLE=$* $(FALLBACK_TEST) -short $(LIBRARY)

test-promises-without-%:
	cd test && UNSTICK_DISABLE=$* $(FALLBACK_TEST) -short ./promises

# These have no goroutines, and parse far slower under the race detector.
test-parsers:
	$(GO_TEST) ./cmd/unstick-patch/... ./cmd/unstick/internal/podlist

# Here and in the agent, the race detector would compile all of Kubernetes a second time.
test-against-kubernetes:
	cd test && $(GO_TEST) $$(go list ./... | grep -v -e /promises -e /csidriver)

test-agent:
	cd agent && $(GO_TEST) -parallel 4 $$(go list ./... | grep -v /controlplane)

demo: tools ## Run the stock kubelet's code and ours on the same faults
	@echo "Building the demo against k8s.io/kubernetes. A first build downloads and compiles it, which takes a few minutes."
	@cd test && ../hack/build-aloud.sh -o ../_build/demo ./demo
	@$(SUDO) _build/demo

bench: tools ## Measure ours, stock and the bare system calls, and print the ratios
	cd test && go build -o ../_build/bench ./bench
	$(SUDO) _build/bench $(BENCH)

bench-small: ## Measure ours beside stock in a program of a CSI driver's size
	cd test && go test -c -o ../_build/bench-small ./bench/small
	$(SUDO) _build/bench-small -test.bench . -test.benchtime 50x -test.count 3

mutants: tools ## Take out each safety check in turn, and require that a test fails
	GO_TEST='$(GO_TEST)' hack/mutants.sh

FUZZTIME ?= 30s
fuzz: ## Fuzz each parser for FUZZTIME
	@set -e; grep -rEo --include='*_test.go' --exclude-dir=_build '^func Fuzz[A-Za-z]+' . | while IFS=' :' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x "$$(dirname "$$file")"; done

lint: lint-test lint-agent lint-root ## Run golangci-lint and go vet on each module

lint-root:
	golangci-lint run ./... && go vet ./...

# The linter's cache is keyed by the working directory's go.mod. Run from here, through a workspace,
# it analyses client-go once for both modules and for the patched Kubernetes tree.
lint-test lint-agent: lint-%:
	@mkdir -p _build && rm -f _build/$*.work && GOWORK=$(CURDIR)/_build/$*.work go work init $*
	GOWORK=$(CURDIR)/_build/$*.work golangci-lint run ./$*/...
	cd $* && go vet ./...

shellcheck: ## Run shellcheck on the scripts
	shellcheck --external-sources --source-path=SCRIPTDIR .ci/run $$(find hack -name '*.sh')

cross: ## Build the module for each supported platform
	@set -e; for platform in $(PLATFORMS); do echo "building for $$platform"; GOOS=$${platform%/*} GOARCH=$${platform#*/} go build ./...; done

cross-check: ## Type-check the module for each supported platform, which compiles no standard library
	cd test && go build -o ../_build/typecheck ./typecheck
	@set -e; for platform in $(PLATFORMS); do printf '%s: ' $$platform; \
		CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform#*/} _build/typecheck ./...; done

consumer: ## Switch a small driver to mountutil, on the oldest and the newest Kubernetes modules and on Go 1.24
	@hack/consumer/check.sh

release-check: export UNSTICK_TEST_ALL_RELEASES := 1
release-check: tools consumer ## Run what CI leaves out for its downloads: consumer, and the patcher and the hold on every Kubernetes release
	$(GO_TEST) ./cmd/unstick-patch/...
	cd test && $(GO_TEST) ./deletionhold

include mk/*.mk
