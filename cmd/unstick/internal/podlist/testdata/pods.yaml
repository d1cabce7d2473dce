apiVersion: v1
items:
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-03-02T09:14:07Z"
    deletionGracePeriodSeconds: 30
    deletionTimestamp: "2026-03-02T11:40:37Z"
    labels:
      app: db
    name: db-0
    namespace: shop
    uid: 3f9c2a71-8d4e-4b06-a5c3-71e0d94b2f68
  spec:
    nodeName: worker-1
- apiVersion: v1
  kind: Pod
  metadata:
    annotations:
      kubernetes.io/config.hash: 9b1c5e0d7a3f4c28b6e1d0f25a7c8e43
      kubernetes.io/config.mirror: 9b1c5e0d7a3f4c28b6e1d0f25a7c8e43
      note: café
    deletionTimestamp: 2026-03-02T11:40:37Z
    name: etcd-worker-1
    namespace: kube-system
    uid: b47e0c15-62fa-4d91-8e37-0c5a1f83d9e4
  spec:
    nodeName: worker-1
kind: List
metadata:
  resourceVersion: ""
