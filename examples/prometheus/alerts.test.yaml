# Run with `promtool test rules`.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'legation_requests_total{agent="notes",status="200"}', values: 0+90x20 }
      - { series: 'legation_requests_total{agent="notes",status="502"}', values: 0+10x20 }
      - { series: 'legation_requests_total{agent="poet",status="200"}', values: 0+99x20 }
      - { series: 'legation_requests_total{agent="poet",status="504"}', values: 0+1x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: LegationAgentFailing
        exp_alerts:
          - exp_labels: { agent: notes, severity: page }
            exp_annotations: { summary: Over 5% of the calls to notes fail. }

  - interval: 1m
    input_series:
      - { series: legation_stops, values: 0 0 1 1 0 }
    alert_rule_test:
      - eval_time: 2m
        alertname: LegationStopInForce
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations: { summary: "A caller or an agent is stopped; `legation status` says which, and why." }
      - eval_time: 4m
        alertname: LegationStopInForce
