# yaml-language-server: $schema=../../docs/jobs.schema.json
#
# A service and a poller. Both start as soon as they are applied. Follow the service with `daphnis logs consumer -f`.
# Change its `param` and apply the file again, and its shards restart one at a time. `daphnis disable consumer` stops it.
jobs:
  consumer:
    description: Keeps one consumer running for each of two partitions
    service: true
    shards: 2
    param: orders
    memory: 64MiB
    # A real consumer would read from a message broker, and keep its offset there.
    command: |
      trap 'echo "leaving partition $DAPHNIS_SHARD"; exit 0' TERM
      count=0
      while true; do
        count=$((count + 1))
        echo "$DAPHNIS_PARAM, partition $DAPHNIS_SHARD: message $count"
        sleep 5 & wait
      done

  poll:
    description: Works for two seconds, and starts again five seconds after it has ended
    schedule: "@delay 5s"
    command: sleep 2; echo "polled at $(date +%T)"
