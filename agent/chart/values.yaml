# observe only reports, and says what fix would do. fix also takes the actions below.
mode: observe

# What fix may do. Of an action that is off, the agent says what it would have done.
actions:
  # Keep the kubelet from deleting through a mount in an ephemeral volume.
  hold: true
  # Take the mounts that keep an ended pod off its ephemeral volumes and subPaths.
  release: true
  # Take an ended pod's dead or silent persistent volume, after driverGrace.
  releasePersistent: true
  # Remove the directory of a pod that has long left the API.
  prune: true
  # Replace a running pod's dead mounts once its driver has mounted the volume again. While this is off, the agent does not look.
  heal: false
  # Force a deleted pod's silent FUSE or NFS mount, if the kubelet is blocked in it. While this is off, nothing looks for that.
  wake: false

# A label selector, such as pool=canary. On any other node fix only observes. Empty means all nodes.
fixNodes: ""

# What is only observed. A driver is a CSI driver's name, or a plugin's such as kubernetes.io/nfs.
exclude:
  namespaces: []
  drivers: []

# Findings that you accept, each as CODE or CODE:NAMESPACE. They send no Event, and raise no alert.
silence: []

# The kubelet's --root-dir. Empty means the running kubelet's.
kubeletRoot: ""

# How long fix leaves an ended pod's dead or silent persistent volume to its driver.
driverGrace: 2m

# More flags, such as --min-age=5m.
extraArgs: []

image:
  # The name that make image gives it. Change it to where you have pushed it.
  repository: localhost/unstick-agent
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., which then counts in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

resources:
  requests:
    cpu: 10m
    memory: 40Mi

# The port of /metrics, /healthz and /readyz.
port: 9847
# With the host's network the agent also starts on a node whose pod network is down.
hostNetwork: false

nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
podLabels: {}
podAnnotations: {}
# Empty starts the new agent before the old one stops, on a tenth of the nodes at a time. With hostNetwork it is one node at a time.
updateStrategy: {}

# These two need the Prometheus operator.
podMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
  # The names of rules to leave out, such as UnstickVolumeDegraded.
  disabled: []
