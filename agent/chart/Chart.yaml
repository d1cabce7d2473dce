apiVersion: v2
name: unstick-agent
description: Frees pods that are stuck on their volumes, and keeps a stock kubelet from deleting a host's files through a mount
type: application
version: 0.2.0
appVersion: v0.2.0
# Older API servers put no node's name in a token, and the admission policy needs it.
kubeVersion: ">=1.31.0-0"
