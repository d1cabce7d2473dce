# For promtool test rules. Each rule has a node on which it fires, and one on which it must not.
rule_files: [chart/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'unstick_findings{node="a",code="exposed-data",severity="data-at-risk"}', values: 1x20}
      - {series: 'unstick_findings{node="b",code="exposed-data",severity="note"}', values: 1x20}
      - {series: 'unstick_findings{node="a",code="dead-mount",severity="stuck"}', values: 1x20}
      - {series: 'unstick_findings{node="b",code="dead-mount",severity="stuck"}', values: 1x2 stale}
      - {series: 'unstick_findings{node="a",code="hung-mount",severity="degraded"}', values: 1x20}
      - {series: 'unstick_findings{node="b",code="hung-mount",severity="degraded"}', values: _x10 1x10}
      - {series: 'unstick_findings{node="c",code="agent-hold",severity="note"}', values: 1x20}
      - {series: 'unstick_last_scan_timestamp_seconds{node="a"}', values: 0+60x20}
      - {series: 'unstick_last_scan_timestamp_seconds{node="b"}', values: 0x20}
      - {series: 'up{node="a",job="kube-system/unstick-agent-canary"}', values: 1x10 0x10}
      - {series: 'up{node="b",job="kube-system/unstick-agent"}', values: 1x18 0x2}
      - {series: 'up{node="c",job="kube-system/node-exporter"}', values: 0x20}
      - {series: 'unstick_actions_total{node="a",action="release",result="failure"}', values: 0+1x20}
      - {series: 'unstick_actions_total{node="b",action="release",result="failure"}', values: 0x14 1 2 3x5}
      - {series: 'unstick_actions_total{node="c",action="release",result="success"}', values: 0+1x20}
      - {series: 'unstick_api_server_up{node="a"}', values: 1x5 0x15}
      - {series: 'unstick_api_server_up{node="b"}', values: 1x15 0x5}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="UnstickDataAtRisk",node="a"}', value: 1}
          - {labels: '{alertname="UnstickTeardownStuck",node="a"}', value: 1}
          - {labels: '{alertname="UnstickVolumeDegraded",node="a"}', value: 1}
          - {labels: '{alertname="UnstickNotScanning",node="b"}', value: 1}
          - {labels: '{alertname="UnstickAgentDown",node="a"}', value: 1}
          - {labels: '{alertname="UnstickActionsFailing",node="a"}', value: 1}
          - {labels: '{alertname="UnstickAPIServerUnreachable",node="a"}', value: 1}
    alert_rule_test:
      - alertname: UnstickActionsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {node: a, action: release, result: failure, severity: warning}
            exp_annotations: {summary: The agent on a keeps failing to release. The pod has an Event that says why.}
