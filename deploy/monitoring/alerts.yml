# Every server reports the same gauges, so rules take their maximum. Counters are each server's own, so rules add them.
# `increase` misses the event that creates a counter, so where one event matters, a new counter counts too.
groups:
  - name: daphnis-runs
    rules:
      - alert: DaphnisRunsDidNotHappen
        expr: |
          sum by (ns, state) (
            increase(daphnis_outcomes_total{state=~"missed|lost"}[15m]) > 0
            or daphnis_outcomes_total{state=~"missed|lost"} unless last_over_time(daphnis_outcomes_total{state=~"missed|lost"}[1d] offset 15m)
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: Shards in {{ $labels.ns }} were {{ $labels.state }} in the last 15 minutes
          description: Find them with `daphnis runs`, and the cause with `daphnis why JOB --at TIME`.

      - alert: DaphnisRunsFailed
        expr: |
          sum by (ns, state) (
            increase(daphnis_outcomes_total{state=~"failed|timed_out"}[15m]) > 0
            or daphnis_outcomes_total{state=~"failed|timed_out"} unless last_over_time(daphnis_outcomes_total{state=~"failed|timed_out"}[1d] offset 15m)
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Shards in {{ $labels.ns }} ended as {{ $labels.state }} in the last 15 minutes
          description: Find them with `daphnis runs`, then read `daphnis logs JOB --run RUN`.

      - alert: DaphnisStartsAreLate
        expr: histogram_quantile(0.9, sum by (ns, le) (rate(daphnis_start_lateness_seconds_bucket[10m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A tenth of the shards in {{ $labels.ns }} start over 5 s late
          description: Look for full executors, a slow disk under ZooKeeper, or a wrong clock in `daphnis executors`.

      - alert: DaphnisShardsCannotRun
        expr: max by (ns, event) (daphnis_open_alerts{event=~"unplaced|unkillable"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Shards in {{ $labels.ns }} are {{ $labels.event }}
          description: No executor is eligible for them, or their last attempt cannot be killed. `daphnis why JOB` says which.

      - alert: DaphnisFailoversRepeat
        expr: sum by (ns) (changes(daphnis_failovers_total[1h])) >= 3
        labels: {severity: warning}
        annotations:
          summary: Shards in {{ $labels.ns }} have failed over at three different times within an hour
          description: Executors keep dying or losing their lease. Their logs say why.

  - name: daphnis-executors
    rules:
      - alert: DaphnisNoExecutors
        expr: max by (ns) (daphnis_executors) == 0 and on (ns) max by (ns) (daphnis_jobs{state="enabled"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.ns }} has enabled jobs and no executor"
          description: Nothing runs there until an executor joins.

      - alert: DaphnisExecutorDown
        expr: up{job=~"daphnis-executor.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The executor at {{ $labels.instance }} cannot be scraped
          description: It is down or cut off, or Prometheus has another namespace's token.

      - alert: DaphnisExecutorNotReady
        expr: daphnis_executor_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The executor at {{ $labels.instance }} starts nothing
          description: It has no lease, or makes no progress. Its /readyz says which. Check ZooKeeper.

      - alert: DaphnisLeaseRunsLow
        expr: |
          min_over_time(daphnis_executor_lease_margin_seconds[5m]) > 0
            < quantile_over_time(0.5, daphnis_executor_lease_margin_seconds[1h]) / 3
        labels: {severity: warning}
        annotations:
          summary: The executor at {{ $labels.instance }} came close to losing its lease
          description: With no margin left it ends every attempt. Check ZooKeeper, the network and the load of its host.

      - alert: DaphnisExecutorIsFull
        expr: daphnis_executor_queued_shards > 0 and daphnis_executor_running_attempts >= daphnis_executor_slots
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Shards wait for a slot on the executor at {{ $labels.instance }}
          description: Add executors, raise --slots, or look for hung attempts with `daphnis attempts --state running --older-than 1h`.

      - alert: DaphnisOutcomesWaitOnDisk
        expr: daphnis_executor_backlog_bytes > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Outcomes wait on the disk of the executor at {{ $labels.instance }}
          description: The journal in ZooKeeper is full, as no server empties it. Bring one back before details are dropped.

  - name: daphnis-servers
    rules:
      - alert: DaphnisNoServer
        expr: absent(daphnis_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Daphnis server is ready
          description: Jobs run on if ZooKeeper is up, but nobody can stop one, and nobody hears of failures.

      - alert: DaphnisServerDown
        expr: up{job="daphnis-server"} == 0 or daphnis_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The server at {{ $labels.instance }} is down or not ready
          description: Its /readyz says why. If that succeeds, Prometheus's token may have expired.

      - alert: DaphnisHistoryFallsBehind
        expr: max by (ns) (daphnis_journal_backlog_bytes) > 4 * 1024 * 1024
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Outcomes in {{ $labels.ns }} pile up in ZooKeeper
          description: History and alerts are late. Check the database and its disk.

      - alert: DaphnisNotificationsAreStuck
        expr: max(daphnis_pending_notifications) > 0 and sum(increase(daphnis_notifications_total{result="failed"}[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Alerts of jobs are not getting through
          description: A webhook or the mail server refuses them. The servers' logs say which.

      - alert: DaphnisNotificationsWereDropped
        expr: |
          sum (
            increase(daphnis_notifications_total{result="dropped"}[15m]) > 0
            or daphnis_notifications_total{result="dropped"} unless last_over_time(daphnis_notifications_total{result="dropped"}[1d] offset 15m)
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: Alerts of jobs were given up in the last 15 minutes
          description: Somebody has not heard of a failure. The servers' logs say which channel.

      - alert: DaphnisRequestsFail
        expr: |
          sum by (instance) (rate(daphnis_http_requests_total{code=~"5.."}[5m]))
            / sum by (instance) (rate(daphnis_http_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests to the server at {{ $labels.instance }} fail
          description: Its log says why.
