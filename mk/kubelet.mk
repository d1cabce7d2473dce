K8S ?= v1.37.3

.PHONY: kubelet kubelet-stock

kubelet: ## build a patched kubelet, _build/kubelet/$(K8S)/unstick/kubelet
	@hack/kubelet/build.sh $(K8S) unstick

kubelet-stock: ## build an unpatched kubelet, _build/kubelet/$(K8S)/stock/kubelet
	@hack/kubelet/build.sh $(K8S) stock
