---
apiVersion: v1
kind: ServiceAccount
metadata: {name: csidriver}
automountServiceAccountToken: false
---
# As most real drivers do, it runs without hostPID, and sees only these directories of the node.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: csidriver}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: csidriver}
  template:
    metadata:
      labels: {app.kubernetes.io/name: csidriver}
    spec:
      # With this, the guest needs no scheduler.
      nodeName: node
      serviceAccountName: csidriver
      dnsPolicy: Default
      containers:
        - name: driver
          image: localhost/csidriver:rig
          imagePullPolicy: Never
          command:
            - /bin/csidriver
            - -name=csidriver
            - -node=node
            - -images=/srv/csi
            - -socket=/var/lib/kubelet/plugins/csidriver/csi.sock
            - -registration=/var/lib/kubelet/plugins_registry/csidriver.sock
          securityContext: {privileged: true}
          volumeMounts:
            - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
            - {name: images, mountPath: /srv/csi, mountPropagation: HostToContainer}
            - {name: dev, mountPath: /dev}
      volumes:
        - {name: kubelet, hostPath: {path: /var/lib/kubelet}}
        - {name: images, hostPath: {path: /srv/csi}}
        - {name: dev, hostPath: {path: /dev}}
