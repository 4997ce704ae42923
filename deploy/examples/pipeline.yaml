# yaml-language-server: $schema=../../docs/jobs.schema.json
#
# A staged pipeline with a checkpoint. Start it with `daphnis trigger ingest --wait`.
# Kill an executor during `process`, and the shard goes on from its last page, not from the first.
jobs:
  ingest:
    description: Fetches, processes and publishes ten pages on each shard
    shards: 3
    stall_timeout: 30s
    stages:
      - name: fetch
        retry: {times: 3, backoff: 1s}
        # The first attempt stands for a source that is not ready yet.
        command: |
          [ "$DAPHNIS_ATTEMPT" -gt 1 ] || { echo "the source is not ready"; exit 1; }
          echo "0 0" > "$DAPHNIS_CHECKPOINT"
          echo "fetched the pages of shard $DAPHNIS_SHARD"

      - name: process
        timeout: 5m
        command: |
          read -r page total < "$DAPHNIS_CHECKPOINT"
          while [ "$page" -lt 10 ]; do
            sleep 0.3
            page=$((page + 1))
            total=$((total + page * (DAPHNIS_SHARD + 1)))
            echo "$page $total" > "$DAPHNIS_CHECKPOINT"
            echo "page $page, running total $total"
          done

      - name: publish
        command: |
          read -r page total < "$DAPHNIS_CHECKPOINT"
          echo "shard $DAPHNIS_SHARD: $page pages, total $total"
