# Alerts for stations that run qmon with --metrics-port. Name this file under rule_files in prometheus.yml,
# and call the job that scrapes the stations "qmon".
groups:
  - name: qmon
    rules:
      # The second half catches what was lost before the first scrape, which increase() cannot see.
      - alert: QmonRecordsLost
        expr: |
          increase(qmon_losses_total{place="ring"}[5m]) > 0
          or (qmon_losses_total{place="ring"} > 0 unless qmon_losses_total{place="ring"} offset 5m)
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} lost records in the last 5 minutes ({{ $labels.kind }})."

      - alert: QmonLostUpstream
        expr: |
          increase(qmon_losses_total{place="upstream"}[5m]) > 0
          or (qmon_losses_total{place="upstream"} > 0 unless qmon_losses_total{place="upstream"} offset 5m)
        labels:
          severity: critical
        annotations:
          summary: "Data was lost before it reached the ring of {{ $labels.instance }} ({{ $labels.kind }})."

      - alert: QmonResultsLost
        expr: |
          increase(qmon_losses_total{place="results"}[5m]) > 0
          or (qmon_losses_total{place="results"} > 0 unless qmon_losses_total{place="results"} offset 5m)
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} did not keep all its results ({{ $labels.kind }})."

      - alert: QmonFailure
        expr: |
          increase(qmon_failures_total[5m]) > 0
          or (qmon_failures_total > 0 unless qmon_failures_total offset 5m)
        labels:
          severity: critical
        annotations:
          summary: "A part of {{ $labels.instance }} has stopped ({{ $labels.subsystem }})."

      - alert: QmonLowHeadroom
        expr: qmon_headroom_ratio < 0.2
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has only {{ $value | humanizePercentage }} of its deadline to spare."

      - alert: QmonNoRecords
        expr: increase(qmon_records_processed_total[2m]) == 0 and qmon_running == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is running, and has processed nothing for minutes."

      - alert: QmonDiskLow
        expr: qmon_disk_low == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} will soon fill the disk that it saves to."

      - alert: QmonDown
        expr: up{job="qmon"} == 0 or qmon_running == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is not acquiring."
