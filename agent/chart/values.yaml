# observe only reports. fix also holds, releases and prunes.
mode: observe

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

# These two need the Prometheus operator.
podMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
