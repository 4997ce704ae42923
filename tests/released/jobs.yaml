# The jobs of a data set. They wait for files in their folder, so that `make` and the test decide when they go on.
namespace: billing

channels:
  ops: {webhook: {secret: ops-url}, format: json}

jobs:
  interrupted:
    description: Is in its second stage at the crash, with two more runs waiting
    shards: [north, süd]
    param: first
    stall_timeout: 1h
    max_failovers: 3
    stages:
      - name: fetch
        command: ./witness start
        retry: {times: 1, backoff: 1s}
      - name: settle
        env: {PROGRESS: half}
        timeout: 2h
        command: |
          ./witness start
          printf '%s of %s' "$PROGRESS" "$DAPHNIS_SHARD_PARAM" >"$DAPHNIS_CHECKPOINT"
          until [ -e go-on ]; do sleep 0.2; done
          ./witness end

  failed:
    description: Fails on its second shard, and leaves a checkpoint
    shards: 2
    failover: false
    alerts: {notify: [ops], events: [failed]}
    command: |
      ./witness start
      [ "$DAPHNIS_SHARD" = 0 ] || [ -e mended ] || { printf 'row %s' 41 >"$DAPHNIS_CHECKPOINT"; exit 3; }

  stopped:
    grace: 5s
    command: ./witness start; sleep 600
    hooks: {before_force_stop: ./witness before-stop, post_force_stop: [./witness, after-stop]}

  unplaced:
    description: Has a run that waits for an executor with a label
    placement: {require: {disk: [ssd, nvme]}, prefer: {name: worker}, load: 2}
    command: ./witness start

  orders:
    shards: 2
    command: [./witness, start]
  refunds:
    command: [./witness, start]
  report:
    description: Has heard from one of its two upstream jobs
    after: {all: [orders, refunds], within: 30d}
    command: ./witness start
  notice:
    after: {any: [orders, refunds]}
    command: ./witness start

  revised:
    env: {EDITION: "1"}
    stdin: "text on standard input\n"
    workdir: .
    command: cat; ./witness "edition-$EDITION"

  每台:
    shards: each_executor
    placement: {require: {zone: [a, b]}}
    command: ./witness start

  tick:
    schedule: "@every 2s"
    overlap: queue
    command: ./witness start

  unheard:
    description: Runs while no server does
    shards: 2
    command: until [ -e server-gone ]; do sleep 0.2; done; ./witness start; sleep 0.3

  disabled:
    schedule: "* * * * * ?"
    command: ./witness start

  # The rest never run. They are here for their fields.
  nightly:
    enabled: false
    schedule: "0 30 2 ? * MON-FRI"
    timezone: Asia/Shanghai
    jitter: 5m
    overlap: replace
    catch_up: all
    max_lateness: 6h
    blackout:
      - times: "23:00..01:00"
      - {dates: "12-24..01-02", times: "02:00..03:00"}
    user: nobody
    convention: saturn
    env: {PASSWORD: {file: secrets/password}, REGION: "010"}
    timeout: 30m
    retry: {times: 2, backoff: 10s}
    alerts: {notify: [ops], events: [failed, skipped, output], slower_than: 20m}
    labels: {team: billing, tier: "1"}
    command: ./settle.sh
  request:
    enabled: false
    schedule: "*/10 * * * *"
    convention: elasticjob
    timeout: 5s
    http:
      url: http://billing.invalid/tick
      method: PUT
      headers: {Content-Type: application/json, Authorization: {file: secrets/tick}}
      body: '{"source": "daphnis"}'
  handled:
    enabled: false
    schedule: "@hourly"
    shards: 4
    handler: {worker: [python3, billing.py], name: report, isolation: shared, start_timeout: 2m, idle_timeout: 5m}
