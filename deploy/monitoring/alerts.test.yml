# promtool test rules alerts.test.yml
# Each case lists every alert that fires, so it also shows that the others are quiet.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a busy, healthy fleet is quiet, also when a server restarts
    interval: 1m
    input_series:
      - &ready {series: 'daphnis_ready{instance="s1"}', values: 1x90}
      - {series: 'up{job="daphnis-server", instance="s2"}', values: 1x20 0x2 1x60}
      - {series: 'daphnis_outcomes_total{instance="s1", ns="a", state="succeeded"}', values: 0+100x60}
      - {series: 'daphnis_outcomes_total{instance="s2", ns="a", state="failed"}', values: 0x20 _x3 0x40}
      - {series: 'daphnis_start_lateness_seconds_bucket{ns="a", le="1"}', values: 0+99x60}
      - {series: 'daphnis_start_lateness_seconds_bucket{ns="a", le="30"}', values: 0+100x60}
      - {series: 'daphnis_start_lateness_seconds_bucket{ns="a", le="+Inf"}', values: 0+100x60}
      - {series: 'daphnis_failovers_total{ns="a"}', values: 0x10 500x50}
      - {series: 'daphnis_executors{ns="unused"}', values: 0x60}
      - {series: 'daphnis_jobs{ns="unused", state="enabled"}', values: 0x60}
      - {series: 'daphnis_jobs{ns="unused", state="disabled"}', values: 5x60}
      - {series: 'daphnis_journal_backlog_bytes{instance="s1", ns="a"}', values: 3000000x60}
      - {series: 'daphnis_journal_backlog_bytes{instance="s2", ns="a"}', values: 3000000x60}
      - {series: 'daphnis_executor_lease_margin_seconds{instance="e1"}', values: 23x20 0 21 23x40}
      - {series: 'daphnis_executor_lease_margin_seconds{instance="short-session"}', values: 3x20 2 3x40}
      - {series: 'daphnis_executor_queued_shards{instance="e1"}', values: 1x60}
      - {series: 'daphnis_executor_running_attempts{instance="e1"}', values: 9x60}
      - {series: 'daphnis_executor_slots{instance="e1"}', values: 256x60}
      - {series: daphnis_pending_notifications, values: 1x60}
      - {series: 'daphnis_notifications_total{result="failed"}', values: 4x60}
      - {series: 'daphnis_http_requests_total{instance="s1", code="200"}', values: 0+100x60}
      - {series: 'daphnis_http_requests_total{instance="s1", code="503"}', values: 0+1x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 60m, exp_samples: []}

  - name: one bad outcome is told, whether or not its counter existed, and not again after a gap in scraping
    interval: 1m
    input_series:
      - *ready
      - {series: 'daphnis_outcomes_total{instance="s1", ns="a", state="missed"}', values: _x20 1x70}
      - {series: 'daphnis_outcomes_total{instance="s1", ns="a", state="failed"}', values: 0x19 1x20 _x20 1x30}
      - {series: 'daphnis_outcomes_total{instance="s2", ns="a", state="failed"}', values: 0x19 1x70}
      - {series: 'daphnis_notifications_total{instance="s1", result="dropped"}', values: _x20 1x70}
    promql_expr_test:
      - expr: &firing sum without (alertstate, severity, job) (ALERTS{alertstate="firing"})
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="DaphnisRunsDidNotHappen", ns="a", state="missed"}', value: 1}
          - {labels: '{alertname="DaphnisRunsFailed", ns="a", state="failed"}', value: 1}
          - {labels: '{alertname="DaphnisNotificationsWereDropped"}', value: 1}
      - {expr: *firing, eval_time: 40m, exp_samples: []}
      - {expr: *firing, eval_time: 70m, exp_samples: []}

  - name: trouble in a namespace is told once, however many servers report it
    interval: 1m
    input_series:
      - *ready
      - {series: 'daphnis_executors{instance="s1", ns="a"}', values: 0x30}
      - {series: 'daphnis_executors{instance="s2", ns="a"}', values: 0x30}
      - {series: 'daphnis_jobs{instance="s1", ns="a", state="enabled"}', values: 3x30}
      - {series: 'daphnis_open_alerts{instance="s1", ns="b", event="unplaced"}', values: 1x30}
      - {series: 'daphnis_open_alerts{instance="s2", ns="b", event="unplaced"}', values: 1x30}
      - {series: 'daphnis_open_alerts{instance="s1", ns="b", event="slow"}', values: 1x30}
      - {series: 'daphnis_start_lateness_seconds_bucket{ns="c", le="5"}', values: 0+5x30}
      - {series: 'daphnis_start_lateness_seconds_bucket{ns="c", le="30"}', values: 0+10x30}
      - {series: 'daphnis_start_lateness_seconds_bucket{ns="c", le="+Inf"}', values: 0+10x30}
      - {series: 'daphnis_failovers_total{instance="s1", ns="d"}', values: 0x5 1x5 2x20}
      - {series: 'daphnis_failovers_total{instance="s2", ns="d"}', values: 0x20 1x10}
      - {series: 'daphnis_journal_backlog_bytes{instance="s1", ns="e"}', values: 0+1000000x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="DaphnisNoExecutors", ns="a"}', value: 1}
          - {labels: '{alertname="DaphnisShardsCannotRun", ns="b", event="unplaced"}', value: 1}
          - {labels: '{alertname="DaphnisStartsAreLate", ns="c"}', value: 1}
          - {labels: '{alertname="DaphnisFailoversRepeat", ns="d"}', value: 1}
          - {labels: '{alertname="DaphnisHistoryFallsBehind", ns="e"}', value: 1}

  - name: each executor in trouble is named
    interval: 1m
    input_series:
      - *ready
      - {series: 'up{job="daphnis-executor-billing", instance="e1"}', values: 0x30}
      - {series: 'up{job="something-else", instance="x"}', values: 0x30}
      - {series: 'daphnis_executor_ready{instance="e2"}', values: 1x25 0x5}
      - {series: 'daphnis_executor_lease_margin_seconds{instance="e3"}', values: 23x27 4 23x2}
      - {series: 'daphnis_executor_queued_shards{instance="e4"}', values: 7x30}
      - {series: 'daphnis_executor_running_attempts{instance="e4"}', values: 256x30}
      - {series: 'daphnis_executor_slots{instance="e4"}', values: 256x30}
      - {series: 'daphnis_executor_backlog_bytes{instance="e5"}', values: 0+1000x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="DaphnisExecutorDown", instance="e1"}', value: 1}
          - {labels: '{alertname="DaphnisExecutorNotReady", instance="e2"}', value: 1}
          - {labels: '{alertname="DaphnisLeaseRunsLow", instance="e3"}', value: 1}
          - {labels: '{alertname="DaphnisExecutorIsFull", instance="e4"}', value: 1}
          - {labels: '{alertname="DaphnisOutcomesWaitOnDisk", instance="e5"}', value: 1}

  - name: a server that is up cannot send or answer
    interval: 1m
    input_series:
      - *ready
      - {series: 'daphnis_pending_notifications{instance="s1"}', values: 2x30}
      - {series: 'daphnis_notifications_total{instance="s1", result="failed"}', values: 0+1x30}
      - {series: 'daphnis_http_requests_total{instance="s1", code="200"}', values: 0+10x30}
      - {series: 'daphnis_http_requests_total{instance="s1", code="500"}', values: 0+2x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="DaphnisNotificationsAreStuck"}', value: 1}
          - {labels: '{alertname="DaphnisRequestsFail", instance="s1"}', value: 1}

  - name: one server down is a warning, and none ready is critical
    interval: 1m
    input_series:
      - {series: 'up{job="daphnis-server", instance="s1"}', values: 0x30}
      - {series: 'daphnis_ready{job="daphnis-server", instance="s2"}', values: 1x10 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="DaphnisServerDown", instance="s1"}', value: 1}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DaphnisServerDown", instance="s1"}', value: 1}
          - {labels: '{alertname="DaphnisServerDown", instance="s2"}', value: 1}
          - {labels: '{alertname="DaphnisNoServer"}', value: 1}
