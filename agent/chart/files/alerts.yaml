groups:
  - name: unstick
    rules:
      - alert: UnstickDataAtRisk
        expr: unstick_findings{severity="data-at-risk"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Deleting a pod on {{ $labels.node }} would lose files ({{ $labels.code }}). Run unstick scan there first."
      - alert: UnstickTeardownStuck
        expr: unstick_findings{severity="stuck"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A volume on {{ $labels.node }} will not go without help ({{ $labels.code }}). Run unstick scan there."
      - alert: UnstickVolumeDegraded
        expr: unstick_findings{severity="degraded"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A volume on {{ $labels.node }} is impaired ({{ $labels.code }}). Its pod has an Event."
      - alert: UnstickNotScanning
        expr: time() - unstick_last_scan_timestamp_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} cannot scan, so held pods wait. Read its log."
      - alert: UnstickAgentDown
        expr: up{job=~"(.*/)?unstick-agent.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} is down, so held pods wait and new ones are not protected. Describe its pod."
      - alert: UnstickActionsFailing
        # A failed release or prune is tried again within two minutes, so one that has healed leaves the window before the alert fires.
        expr: increase(unstick_actions_total{result="failure"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} keeps failing to {{ $labels.action }}. The pod has an Event that says why."
      - alert: UnstickAPIServerUnreachable
        expr: unstick_api_server_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} cannot reach the API server, so new pods are not protected. Read its log."
