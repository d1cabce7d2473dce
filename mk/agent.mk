# The node agent. See docs/agent.md.

IMAGE ?= localhost/unstick-agent:$(shell sed -n 's/^appVersion: //p' agent/chart/Chart.yaml)
IMAGE_ARCHITECTURES ?= $(DIST_ARCHITECTURES)
IMAGE_ARCHIVE ?= _build/image/unstick-agent.tar
IMAGE_PROGRAMS ?= _build/image
CHART ?= agent/chart
MANIFEST ?= agent/unstick-agent.yaml
RENDER := helm template unstick-agent $(CHART) --namespace kube-system --kube-version 1.31.0

.PHONY: image manifest chart-check control-plane-test

image: ## Build the agent's OCI image in _build/image/unstick-agent.tar [IMAGE=name:tag]
	@set -e; for arch in $(IMAGE_ARCHITECTURES); do echo "building the image's programs for $$arch"; \
		GOARCH=$$arch $(DIST_BUILD) -o $(IMAGE_PROGRAMS)/linux-$$arch/ ./cmd/unstick; \
		(cd agent && GOARCH=$$arch $(DIST_BUILD) -o '$(abspath $(IMAGE_PROGRAMS))'/linux-$$arch/ ./cmd/unstick-agent); done
	@mkdir -p $(dir $(IMAGE_ARCHIVE))
	@cd agent && CGO_ENABLED=0 go run -trimpath ./cmd/image '$(IMAGE)' '$(abspath $(IMAGE_ARCHIVE))' ../LICENSE \
		$(foreach arch,$(IMAGE_ARCHITECTURES),$(arch)='$(abspath $(IMAGE_PROGRAMS))'/linux-$(arch))

manifest: ## Make agent/unstick-agent.yaml from the chart
	$(RENDER) >$(MANIFEST)

chart-check: ## Check the chart with helm, its alerts with promtool, and that the plain manifest is the chart's
	helm lint --strict agent/chart --kube-version 1.31.0 --set mode=fix,podMonitor.enabled=true,alerts.enabled=true
	promtool check rules agent/chart/files/alerts.yaml
	promtool test rules agent/alerts_test.yaml
	$(RENDER) | diff --ignore-blank-lines agent/unstick-agent.yaml -

# It is no part of test, since it installs a control plane and takes minutes. CONTROL_PLANE is as for node-test.
control-plane-test: export GOFLAGS += $(QUICK_BUILD)
control-plane-test: export CGO_ENABLED := 0
control-plane-test: ## Test the agent's image and chart against a real etcd and API server, with no kubelet [RUN=regexp]
	@$(MAKE) --no-print-directory --silent $(CONTROL_PLANE)/kube-apiserver $(NODE_BUILD)/helm/bin/helm
	cd agent && export PATH="$(abspath $(NODE_BUILD))/helm/bin:$$PATH" UNSTICK_TEST_CONTROL_PLANE='$(abspath $(CONTROL_PLANE))' && \
		$(GO_TEST) -v -run '$(value RUN)' ./controlplane
