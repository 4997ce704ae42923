# yaml-language-server: $schema=../../docs/jobs.schema.json
#
# One shard for each file. Start it with `daphnis trigger ingest-files --wait`, and watch `daphnis pool list`.
# To give the files yourself: printf 'a.csv\nb.csv\n' | daphnis trigger ingest-files --shards-from - --wait
pools:
  orders-db: 2

jobs:
  ingest-files:
    description: Downloads up to four files at once, and loads up to two at once into the database
    # A real job would have a schedule such as "@every 10s" and a listing such as `ls inbox`.
    # Its last stage would move the file out of the inbox, so that it is not listed again.
    shards:
      from: for number in 1 2 3 4 5 6; do echo "orders-$number.csv"; done
    max_parallel: 4
    stages:
      - name: download
        command: |
          sleep 0.5
          # The number of rows is made up from the shard.
          echo $(( (DAPHNIS_SHARD + 1) * 100 )) > "$DAPHNIS_CHECKPOINT"
          echo "downloaded $DAPHNIS_SHARD_PARAM"

      - name: load
        pool: orders-db
        command: |
          sleep 1
          echo "loaded $(cat "$DAPHNIS_CHECKPOINT") rows of $DAPHNIS_SHARD_PARAM"
