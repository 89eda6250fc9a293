# Alert rules for Prometheus. Add this file to `rule_files`, and test changes to it with
# `promtool test rules alerts.test.yml`. A rule whose metrics are not scraped never fires.
groups:
  # These read each worker's own metrics.
  - name: fleetbreak-workers
    rules:
      - alert: CircuitRejecting
        expr: sum by (fleet, breaker) (rate(fleetbreak_rejections_total[2m])) > 0
        for: 5m
        annotations:
          summary: "{{ $labels.breaker }} has been turning calls away for 5 minutes"

      - alert: DependencyThrottled
        expr: min by (fleet, breaker) (avg_over_time(fleetbreak_admitted_share[5m])) < 0.9
        for: 5m
        annotations:
          summary: "{{ $labels.breaker }} is short of capacity: over a tenth of calls are throttled"

      - alert: BulkheadFull
        expr: sum by (fleet, breaker) (rate(fleetbreak_bulkhead_full_total[2m])) > 0
        for: 5m
        annotations:
          summary: "Calls to {{ $labels.breaker }} have found no room for 5 minutes"

      - alert: CircuitFlapping
        expr: sum by (fleet, breaker) (increase(fleetbreak_transitions_total{state="closed"}[15m])) > 5
        annotations:
          summary: "{{ $labels.breaker }} has closed more than 5 times in 15 minutes"

      - alert: BreakersNotShared
        expr: fleetbreak_store_up == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} cannot use Redis, and goes by its own circuits"

      # An idle worker may report a state that has since ended, so only those with calls count.
      # The dashboard's figure also covers a breaker that nobody calls.
      - alert: CircuitLeftForced
        expr: |
          max by (fleet, breaker) (
            fleetbreak_fleet_state{state=~"forced_.*"} == 1
            or
            fleetbreak_state{state=~"forced_.*"} == 1 and ignoring (state, outcome) (
              rate(fleetbreak_rejections_total[30m]) > 0 or rate(fleetbreak_calls_total[30m]) > 0
            )
          )
        for: 4h
        annotations:
          summary: "{{ $labels.breaker }} has been under an override for 4 hours"

  # These read the whole fleet's metrics, from `fleetbreak dashboard`.
  - name: fleetbreak-fleet
    rules:
      - alert: CircuitOpen
        expr: max by (fleet, breaker) (fleetbreak_fleet_state{state=~"open|half_open"}) == 1
        for: 5m
        annotations:
          summary: "{{ $labels.breaker }} has been open for 5 minutes"

      - alert: WorkerInTrouble
        expr: max by (fleet, breaker) (fleetbreak_fleet_troubled_workers) > 0
        for: 5m
        annotations:
          summary: "A worker has trouble of its own: see `fleetbreak workers {{ $labels.breaker }}`"

      - alert: LimitRefusing
        expr: max by (fleet, breaker) (fleetbreak_fleet_window_refusals{by=~"quota|concurrency"}) > 0
        for: 5m
        annotations:
          summary: "A quota or the cap of {{ $labels.breaker }} has turned calls away for 5 minutes"

      - alert: FleetUnreadable
        expr: fleetbreak_fleet_store_up == 0 or fleetbreak_fleet_unreadable_breakers > 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} cannot read some or all of the fleet's breakers"
