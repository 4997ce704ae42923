# yaml-language-server: $schema=../../docs/jobs.schema.json
#
# These need nothing but a POSIX shell and awk, so they run under `daphnis up` and on any fleet.
jobs:
  count-primes:
    description: Counts the primes below 200,000, a quarter of the range on each shard
    schedule: "@every 3s"
    shards: 4
    param: 200000
    timeout: 1m
    command: |
      awk -v shard="$DAPHNIS_SHARD" -v shards="$DAPHNIS_SHARD_COUNT" -v limit="$DAPHNIS_PARAM" 'BEGIN {
        from = int(limit * shard / shards); to = int(limit * (shard + 1) / shards)
        for (p = 2; p * p < to; p++)
          for (n = (p * p > from ? p * p : from + (p - from % p) % p); n < to; n += p) composite[n] = 1
        for (n = (from < 2 ? 2 : from); n < to; n++) if (!(n in composite)) primes++
        printf "%d primes from %d to %d\n", primes, from, to - 1
      }'

  disk-usage:
    description: Measures a folder on each shard, at the top of every minute
    schedule: "0 * * * * ?"
    shards: [/etc, /usr/bin, /var/log]
    command: du -sk "$DAPHNIS_SHARD_PARAM" 2>/dev/null | awk '{ print $2 " holds " $1 " KiB" }'

  settle-orders:
    description: A long job on demand. Trigger it, then force-stop it or kill its executor
    shards: [north, south, east]
    grace: 2s
    command: |
      for batch in $(seq 60); do
        echo "$DAPHNIS_SHARD_PARAM: batch $batch of 60, on $DAPHNIS_EXECUTOR"
        sleep 1
      done
    hooks:
      post_force_stop: echo "released the lock on $DAPHNIS_SHARD_PARAM ($DAPHNIS_STOP_CAUSE)"
