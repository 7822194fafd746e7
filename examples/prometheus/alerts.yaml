groups:
  - name: legation
    rules:
      - alert: LegationDown
        expr: up{job="legation"} == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: LegationStateUnwritable
        expr: legation_state_writable == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: Task records cannot be written, so private sends get 503.

      - alert: LegationAgentFailing
        expr: |
          sum by (agent) (rate(legation_requests_total{status=~"5.."}[5m]))
            / sum by (agent) (rate(legation_requests_total[5m])) > 0.05
        for: 10m
        labels: { severity: page }
        annotations:
          summary: "Over 5% of the calls to {{ $labels.agent }} fail."

      - alert: LegationSourceDown
        expr: legation_source_up == 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.source }} does not answer; `legation status` says why."

      - alert: LegationConfigRejected
        expr: legation_config_ok == 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: An edit stands rejected, and a restart would fail.

      - alert: LegationOverloaded
        expr: rate(legation_refusals_total{reason="overloaded"}[5m]) > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Calls are refused for max_connections or max_buffered_bytes.

      - alert: LegationStopInForce
        expr: legation_stops > 0
        labels: { severity: ticket }
        annotations:
          summary: A caller or an agent is stopped; `legation status` says which, and why.

      - alert: LegationQuotaSpent
        expr: legation_quota_remaining == 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.name }} has no sends left in this period."
