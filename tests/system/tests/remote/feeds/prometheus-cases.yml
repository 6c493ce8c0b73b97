# For `promtool test rules`. Each case lists all that is firing, so `db` and `file` raise nothing.
rule_files: [../../../../../hkctl/cli/package/usr/share/hitchhiker/prometheus-rules.yml]
tests:
  - name: hosts
    interval: 1m
    input_series:
      - {series: 'up{job="hitchhiker"}', values: 1x20}
      - {series: 'hitchhiker_up{host="db"}', values: 1 0 0 1x17}
      - {series: 'hitchhiker_healthy{host="db"}', values: 1 0 0 1x17}
      - {series: 'hitchhiker_alarms{host="db",alarm="tamper"}', values: 0x20}
      - {series: 'hitchhiker_used_bytes{host="db"}', values: 70x20}
      - {series: 'hitchhiker_capacity_bytes{host="db"}', values: 100x20}
      - {series: 'hitchhiker_up{host="gone"}', values: 1 0x19}
      - {series: 'hitchhiker_healthy{host="gone"}', values: 1 0x19}
      - {series: 'hitchhiker_up{host="web"}', values: 1x20}
      - {series: 'hitchhiker_healthy{host="web"}', values: 1 1 0x18}
      - {series: 'hitchhiker_alarms{host="web",alarm="tamper"}', values: 0 0 1x18}
      - {series: 'hitchhiker_used_bytes{host="web"}', values: 74+1x20}
      - {series: 'hitchhiker_capacity_bytes{host="web"}', values: 100x20}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, host, destination) (ALERTS{alertstate="firing"})', eval_time: 1m}
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="HitchhikerAlarm",host="web"}', value: 1}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="HitchhikerAlarm",host="web"}', value: 1}
          - {labels: '{alertname="HitchhikerHostUnhealthy",host="web"}', value: 1}
          - {labels: '{alertname="HitchhikerDiskFilling",host="web"}', value: 1}
          - {labels: '{alertname="HitchhikerHostUnreachable",host="gone"}', value: 1}

  - name: destinations
    interval: 1m
    input_series:
      - {series: 'up{job="hitchhiker"}', values: 1x20}
      - {series: 'hitchhiker_destination_up{destination="file"}', values: 1 0 1x18}
      - {series: 'hitchhiker_backlog_seconds{destination="file",host="web"}', values: 300x20}
      - {series: 'hitchhiker_dropped_records_total{destination="file"}', values: 0x20}
      - {series: 'hitchhiker_destination_up{destination="siem"}', values: 1 0x19}
      - {series: 'hitchhiker_backlog_seconds{destination="siem",host="web"}', values: 0+60x20}
      - {series: 'hitchhiker_backlog_seconds{destination="siem",host="db"}', values: 0+60x20}
      - {series: 'hitchhiker_dropped_records_total{destination="otel"}', values: 0x9 5x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="HitchhikerDestinationDown",destination="siem"}', value: 1}
          - {labels: '{alertname="HitchhikerBacklog",destination="siem"}', value: 1}
          - {labels: '{alertname="HitchhikerRecordsDropped",destination="otel"}', value: 1}

  - name: witnesses
    interval: 1m
    input_series:
      - {series: 'up{job="hitchhiker"}', values: 1x20}
      - {series: 'hitchhiker_upkeep_errors_total{task="cosign",host="db"}', values: 0 1x19}
      - {series: 'hitchhiker_upkeep_errors_total{task="cosign",host="web"}', values: 0+1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m}
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="HitchhikerCosigningFails",host="web"}', value: 1}

  - name: a forwarder that ends, and is then not scraped at all
    interval: 1m
    input_series:
      - {series: 'up{job="hitchhiker"}', values: 1 0x4 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m}
      - expr: *firing
        eval_time: 4m
        exp_samples: &down
          - {labels: '{alertname="HitchhikerForwarderDown"}', value: 1}
      - {expr: *firing, eval_time: 20m, exp_samples: *down}
