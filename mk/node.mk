# The tests that boot a guest in QEMU. See docs/node-test.md.

NODE_BUILD := _build/node
NODE_GO := CGO_ENABLED=0 go build -trimpath

# A directory with static builds of etcd and Kubernetes' control plane. The default is installed on demand.
CONTROL_PLANE ?= $(NODE_BUILD)/conda/bin
# The guest has no Go toolchain, which the patcher's and the commands' tests need.
GUEST_PACKAGES ?= $(shell go list ./... | grep -v -e '/cmd/unstick$$' -e /cmd/unstick-patch) ./test/promises

NODE_FLAGS = -build $(NODE_BUILD) -kubelets _build/kubelet/$(K8S) -control-plane $(CONTROL_PLANE) -column '$(COLUMN)' -kernel '$(KERNEL)'
# A column needs only its own kubelet, apart from the node test's handover between the two.
E2E_KUBELETS = $(if $(filter unstick,$(COLUMN)),,kubelet-stock) $(if $(filter stock agent,$(COLUMN)),,kubelet)

ifneq ($(and $(filter-out 0,$(SELINUX)),$(filter e2e guest-test,$(MAKECMDGOALS))),)
$(error Only node-test has guests with SELinux)
endif

.PHONY: node-test e2e e2e-list e2e-suite node-programs node-agent guest-test

node-test: $(CONTROL_PLANE)/kube-apiserver kubelet-stock kubelet node-agent node-programs ## Delete real pods in QEMU under both kubelets, and with the agent [CASES=a,b COLUMN=unstick JOBS=2 KERNEL=6.12 SELINUX=1]
	$(NODE_GO) -o $(NODE_BUILD)/bin/ ./cmd/unstick
	$(NODE_BUILD)/bin/node-test $(NODE_FLAGS) -cases '$(CASES)' -selinux='$(or $(SELINUX),0)' -jobs $(or $(JOBS),1)

# The environment carries a pattern to the command whatever quotes or dollar signs it has.
unexport FOCUS
e2e e2e-list: export E2E_FOCUS := $(value FOCUS)

# The list comes first, so that a pattern that matches nothing is refused before the kubelets are built.
e2e: e2e-list $(CONTROL_PLANE)/kube-apiserver $(E2E_KUBELETS) node-agent ## Run Kubernetes' own storage specs in QEMU under both kubelets, and with the agent [FOCUS=regexp COLUMN=unstick KERNEL=6.1]
	$(NODE_BUILD)/bin/e2e $(NODE_FLAGS) -focus "$$E2E_FOCUS"

e2e-list: e2e-suite node-programs ## Print the names of the specs that e2e runs [FOCUS=regexp]
	@$(NODE_BUILD)/bin/e2e $(NODE_FLAGS) -focus "$$E2E_FOCUS" -list

e2e-suite:
	@GOGC=$${GOGC:-400} hack/kubelet/e2e.sh '$(K8S)'

node-programs:
	@cd test && $(NODE_GO) -o $(abspath $(NODE_BUILD))/bin/ ./node/cmd/... ./csidriver/cmd/...

# A case cannot wait ten minutes for a prune or two for a driver.
node-agent: $(NODE_BUILD)/helm/bin/helm
	$(MAKE) --no-print-directory image IMAGE_ARCHITECTURES=amd64 IMAGE_ARCHIVE=$(NODE_BUILD)/agent.tar
	PATH=$(NODE_BUILD)/helm/bin:$$PATH $(RENDER) --set mode=fix,actions.heal=true,actions.wake=true,driverGrace=10s \
		--set 'extraArgs={--min-age=15s,--interval=10s}' >$(NODE_BUILD)/agent.yaml

guest-test: ## Run the library's tests in QEMU, on Linux 5.10, 6.1 and 6.12 [KERNEL=5.10 GUEST_PACKAGES=./emptydir RUN=regexp, or PROGRAM=file ARGS=...]
	cd test && $(NODE_GO) -o $(abspath $(NODE_BUILD))/bin/ ./node/cmd/guest-test ./node/cmd/guest-agent
	@$(NODE_BUILD)/bin/guest-test -build $(NODE_BUILD) -kernel '$(KERNEL)' \
		$(if $(PROGRAM),-program '$(PROGRAM)' -- $(value ARGS),-run '$(value RUN)' $(GUEST_PACKAGES))

$(NODE_BUILD)/conda/bin/kube-apiserver:
	@command -v micromamba >/dev/null || { \
		echo 'Install micromamba, or set CONTROL_PLANE to a directory with etcd and kube-apiserver.' >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(abspath $(NODE_BUILD)/conda) --override-channels --channel conda-forge \
		etcd kubernetes-server=1.34

$(NODE_BUILD)/helm/bin/helm:
	command -v helm >/dev/null || micromamba create --yes --quiet --prefix $(abspath $(NODE_BUILD)/helm) --override-channels --channel conda-forge kubernetes-helm
