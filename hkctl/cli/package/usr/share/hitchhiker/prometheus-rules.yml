# Alert rules for the metrics of `hkctl forward`, which Prometheus scrapes as the job "hitchhiker".
groups:
  - name: hitchhiker
    rules:
      - alert: HitchhikerForwarderDown
        expr: up{job="hitchhiker"} == 0 or absent(up{job="hitchhiker"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No forwarder answers, so no host is watched.
      - alert: HitchhikerAlarm
        expr: hitchhiker_alarms > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.host }} has raised the alarm {{ $labels.alarm }}."
          description: Read its log. `hkctl status --accept` in the forwarder's folder clears this.
      - alert: HitchhikerHostUnreachable
        expr: hitchhiker_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Nothing can be fetched from {{ $labels.host }} at {{ $labels.address }}."
      - alert: HitchhikerHostUnhealthy
        expr: hitchhiker_healthy == 0 and hitchhiker_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "`hkctl status` finds a problem with {{ $labels.host }}."
      - alert: HitchhikerDiskFilling
        # From 80% on, a host slows whoever writes most.
        expr: hitchhiker_used_bytes / hitchhiker_capacity_bytes > 0.75
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The log disk of {{ $labels.host }} is over 75% full."
      - alert: HitchhikerDestinationDown
        expr: hitchhiker_destination_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nothing can be sent to {{ $labels.destination }}. Its records wait in the archive."
      - alert: HitchhikerBacklog
        # Raise this above twice the `every` of a Parquet destination.
        expr: max without (host, address) (hitchhiker_backlog_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} is over 15 minutes behind for a host."
      - alert: HitchhikerRecordsDropped
        expr: increase(hitchhiker_dropped_records_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} says that it has dropped records."
      - alert: HitchhikerCosigningFails
        expr: increase(hitchhiker_upkeep_errors_total{task="cosign"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A witness does not cosign the log of {{ $labels.host }}. `hkctl cosign` says why."
