rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: Rejections that last fire, and a blip does not
    interval: 1m
    input_series:
      - series: 'fleetbreak_rejections_total{breaker="rates"}'
        values: 0+10x10
      - series: 'fleetbreak_rejections_total{breaker="mail"}'
        values: 0 0 10x8
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 4m
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 8m
        exp_samples:
          - labels: 'ALERTS{alertstate="firing", alertname="CircuitRejecting", breaker="rates"}'
            value: 1

  - name: A deep throttle fires, and a light one does not
    interval: 1m
    input_series:
      - series: 'fleetbreak_admitted_share{breaker="rates"}'
        values: 0.5x10
      - series: 'fleetbreak_admitted_share{breaker="mail"}'
        values: 0.95x10
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 4m
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 8m
        exp_samples:
          - labels: 'ALERTS{alertstate="firing", alertname="DependencyThrottled", breaker="rates"}'
            value: 1

  - name: A full bulkhead fires for its own fleet only
    interval: 1m
    input_series:
      - series: 'fleetbreak_bulkhead_full_total{fleet="eu", breaker="rates"}'
        values: 0+10x10
      - series: 'fleetbreak_bulkhead_full_total{fleet="us", breaker="rates"}'
        values: 0x10
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 8m
        exp_samples:
          - labels: 'ALERTS{alertstate="firing", alertname="BulkheadFull", fleet="eu", breaker="rates"}'
            value: 1

  - name: Closes add up, though each worker makes only one
    interval: 1m
    input_series:
      - series: 'fleetbreak_transitions_total{breaker="rates", state="closed", instance="1"}'
        values: 0x2 1x13
      - series: 'fleetbreak_transitions_total{breaker="rates", state="closed", instance="2"}'
        values: 0x3 1x12
      - series: 'fleetbreak_transitions_total{breaker="rates", state="closed", instance="3"}'
        values: 0x4 1x11
      - series: 'fleetbreak_transitions_total{breaker="rates", state="closed", instance="4"}'
        values: 0x5 1x10
      - series: 'fleetbreak_transitions_total{breaker="rates", state="closed", instance="5"}'
        values: 0x6 1x9
      - series: 'fleetbreak_transitions_total{breaker="rates", state="closed", instance="6"}'
        values: 0x7 1x8
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 4m
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - labels: 'ALERTS{alertstate="firing", alertname="CircuitFlapping", breaker="rates"}'
            value: 1

  - name: A lost store fires, and a short loss does not
    interval: 1m
    input_series:
      - series: 'fleetbreak_store_up{instance="a"}'
        values: 1 0x5
      - series: 'fleetbreak_store_up{instance="b"}'
        values: 1 1 1 0 1 1
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 2m
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 3m
        exp_samples:
          - labels: 'ALERTS{alertstate="firing", alertname="BreakersNotShared", instance="a"}'
            value: 1

  - name: An override fires, but not what an idle worker remembers of one
    interval: 1m
    input_series:
      - series: 'fleetbreak_state{breaker="rates", state="forced_closed"}'
        values: 1x250
      - series: 'fleetbreak_calls_total{breaker="rates", outcome="success"}'
        values: 0+1x250
      - series: 'fleetbreak_state{breaker="mail", state="forced_open"}'
        values: 1x250
      - series: 'fleetbreak_rejections_total{breaker="mail"}'
        values: 0 5x249
      - series: 'fleetbreak_fleet_state{breaker="job", state="forced_open"}'
        values: 1x250
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 3h
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 4h5m
        exp_samples:
          - labels: 'ALERTS{alertstate="firing", alertname="CircuitLeftForced", breaker="rates"}'
            value: 1
          - labels: 'ALERTS{alertstate="firing", alertname="CircuitLeftForced", breaker="job"}'
            value: 1

  - name: An open circuit fires through its probes, and stops when it closes
    interval: 1m
    input_series:
      - series: 'fleetbreak_fleet_state{breaker="rates", state="open"}'
        values: 1 0 1 0 1 0 1 0
      - series: 'fleetbreak_fleet_state{breaker="rates", state="half_open"}'
        values: 0 1 0 1 0 1 0 0
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 6m
        exp_samples:
          - labels: 'ALERTS{alertstate="firing", alertname="CircuitOpen", breaker="rates"}'
            value: 1
      - expr: ALERTS{alertstate="firing"}
        eval_time: 7m
        exp_samples: []

  - name: A dashboard that cannot read fires
    interval: 1m
    input_series:
      - series: 'fleetbreak_fleet_store_up{instance="a"}'
        values: 0x5
      - series: 'fleetbreak_fleet_store_up{instance="b"}'
        values: 1x5
      - series: 'fleetbreak_fleet_unreadable_breakers{instance="b"}'
        values: 0 0 0 1x5
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 3m
        exp_samples:
          - labels: 'ALERTS{alertstate="firing", alertname="FleetUnreadable", instance="a"}'
            value: 1
      - expr: ALERTS{alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - labels: 'ALERTS{alertstate="firing", alertname="FleetUnreadable", instance="a"}'
            value: 1
          - labels: 'ALERTS{alertstate="firing", alertname="FleetUnreadable", instance="b"}'
            value: 1

  - name: A worker that stays in trouble fires
    interval: 1m
    input_series:
      - series: 'fleetbreak_fleet_troubled_workers{breaker="rates"}'
        values: 1x10
      - series: 'fleetbreak_fleet_troubled_workers{breaker="mail"}'
        values: 0 1 1 0x7
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 6m
        exp_samples:
          - labels: 'ALERTS{alertstate="firing", alertname="WorkerInTrouble", breaker="rates"}'
            value: 1

  - name: A quota that keeps refusing fires
    interval: 1m
    input_series:
      - series: 'fleetbreak_fleet_window_refusals{breaker="rates", by="quota"}'
        values: 7x10
      - series: 'fleetbreak_fleet_window_refusals{breaker="mail", by="circuit"}'
        values: 7x10
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 6m
        exp_samples:
          - labels: 'ALERTS{alertstate="firing", alertname="LimitRefusing", breaker="rates"}'
            value: 1
