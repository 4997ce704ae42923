# yaml-language-server: $schema=../../docs/jobs.schema.json
#
# A clean-up on every executor. Try it at once with `daphnis trigger clean-cache --wait`.
jobs:
  clean-cache:
    description: Removes cached files that are more than a week old, on each host
    schedule: "15 3 * * *"
    jitter: 10m
    shards: each_executor
    timeout: 10m
    env: {CACHE: /var/tmp/daphnis-example-cache}
    command: |
      removed=0
      [ ! -d "$CACHE" ] || removed=$(find "$CACHE" -type f -mtime +7 -print -delete | wc -l)
      echo "$DAPHNIS_EXECUTOR: removed $removed old files from $CACHE"
