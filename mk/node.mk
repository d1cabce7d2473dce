# The tests that boot a guest in QEMU. See docs/node-test.md.

NODE_BUILD := _build/node
NODE_GO := CGO_ENABLED=0 go build -trimpath

# A directory with static builds of etcd and Kubernetes' control plane. The default is installed on demand.
CONTROL_PLANE ?= $(NODE_BUILD)/conda/bin
# The guest has no Go toolchain, which the patcher's and the commands' tests need.
GUEST_PACKAGES ?= $(shell go list ./... | grep -v -e '/cmd/unstick$$' -e /cmd/unstick-patch) ./test/promises

.PHONY: node-test node-agent guest-test

node-test: $(CONTROL_PLANE)/kube-apiserver kubelet-stock kubelet node-agent ## delete real pods in QEMU under both kubelets, and with the agent [CASES=a,b COLUMN=unstick JOBS=2 KERNEL=6.12]
	$(NODE_GO) -o $(NODE_BUILD)/bin/ ./cmd/unstick
	cd test && $(NODE_GO) -o ../$(NODE_BUILD)/bin/ ./node/cmd/... ./csidriver/cmd/...
	$(NODE_BUILD)/bin/node-test -build $(NODE_BUILD) -kubelets _build/kubelet/$(K8S) -control-plane $(CONTROL_PLANE) \
		-cases '$(CASES)' -column '$(COLUMN)' -jobs $(or $(JOBS),1) $(if $(KERNEL),-kernel '$(KERNEL)')

# A case cannot wait ten minutes for a prune or two for a driver.
node-agent: $(NODE_BUILD)/helm/bin/helm
	$(MAKE) --no-print-directory image IMAGE_ARCHITECTURES=amd64 IMAGE_ARCHIVE=$(NODE_BUILD)/agent.tar
	PATH=$(NODE_BUILD)/helm/bin:$$PATH $(RENDER) --set mode=fix,actions.heal=true,actions.wake=true,driverGrace=10s \
		--set 'extraArgs={--min-age=15s,--interval=10s}' >$(NODE_BUILD)/agent.yaml

guest-test: ## run the library's tests in QEMU, on Linux 5.10, 6.1 and 6.12 [KERNEL=5.10 GUEST_PACKAGES=./emptydir RUN=regexp, or PROGRAM=file ARGS=...]
	cd test && $(NODE_GO) -o ../$(NODE_BUILD)/bin/ ./node/cmd/guest-test ./node/cmd/guest-agent
	@$(NODE_BUILD)/bin/guest-test -build $(NODE_BUILD) -kernel '$(KERNEL)' \
		$(if $(PROGRAM),-program '$(PROGRAM)' -- $(value ARGS),-run '$(value RUN)' $(GUEST_PACKAGES))

$(NODE_BUILD)/conda/bin/kube-apiserver:
	@command -v micromamba >/dev/null || { \
		echo 'Install micromamba, or set CONTROL_PLANE to a directory with etcd and kube-apiserver.' >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(abspath $(NODE_BUILD)/conda) --override-channels --channel conda-forge \
		etcd kubernetes-server=1.34

$(NODE_BUILD)/helm/bin/helm:
	command -v helm >/dev/null || micromamba create --yes --quiet --prefix $(abspath $(NODE_BUILD)/helm) --override-channels --channel conda-forge kubernetes-helm
