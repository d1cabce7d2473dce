K8S ?= v1.37.3

.PHONY: kubelet kubelet-stock kubelet-typecheck kubelet-lint kubelet-upstream-test kubelet-patch-test kubelet-modules-test

# A kubelet is built in full. These flags are for the patcher, the checks and the tests.
kubelet kubelet-typecheck kubelet-lint kubelet-upstream-test kubelet-patch-test: export GOFLAGS += $(QUICK_BUILD)
kubelet kubelet-stock kubelet-typecheck kubelet-lint kubelet-patch-test: export GOGC ?= 400

kubelet: ## Build a patched kubelet in _build/kubelet (K8S=v1.37.3 picks the version, here and below) [VERSION=v0.2.0 names the library's]
	@hack/kubelet/build.sh '$(K8S)' unstick $(if $(filter command line,$(origin VERSION)),"$$VERSION")

kubelet-stock: ## Build an unpatched kubelet in _build/kubelet
	@hack/kubelet/build.sh '$(K8S)' stock

kubelet-typecheck: ## Type-check the patched Kubernetes tree for Linux and Windows
	@hack/kubelet/typecheck.sh '$(K8S)'

kubelet-lint: ## Run golangci-lint on what the patch adds to a Kubernetes tree
	@hack/kubelet/lint.sh '$(K8S)'

kubelet-upstream-test: ## Run Kubernetes' unit tests for the patched packages, against stock where they fail
	@hack/kubelet/upstream-test.sh '$(K8S)'

kubelet-patch-test: tools ## Test the patched volume manager, CSI plugin and orphan pass on real mounts [FLAVOUR=stock RUN=regexp]
	@hack/kubelet/patch-test.sh '$(K8S)' $(or $(FLAVOUR),unstick) $(if $(RUN),-run '$(value RUN)')

kubelet-modules-test: ## Run the commands that unstick-patch prints on a tree with vendor/
	@hack/kubelet/modules-test.sh '$(K8S)'
