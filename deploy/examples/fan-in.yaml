# yaml-language-server: $schema=../../docs/jobs.schema.json
#
# A report that starts when two sharded jobs have both succeeded, on every shard.
jobs:
  close-orders:
    schedule: "@every 10s"
    shards: [north, south, east]
    command: echo "closed the orders of $DAPHNIS_SHARD_PARAM for $DAPHNIS_SCHEDULED_AT"

  close-refunds:
    schedule: "@every 10s"
    jitter: 2s
    shards: 2
    command: echo "closed part $DAPHNIS_SHARD of the refunds for $DAPHNIS_SCHEDULED_AT"

  closing-report:
    description: Inherits the scheduled time of the jobs that it comes after
    after: {all: [close-orders, close-refunds], within: 1m}
    command: echo "the books are closed for $DAPHNIS_SCHEDULED_AT"
