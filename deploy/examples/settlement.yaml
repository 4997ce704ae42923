# yaml-language-server: $schema=../../docs/jobs.schema.json
#
# A nightly settlement on the business days of a calendar: settle by region, then merge, then report.
# To see it now, run a few past days: daphnis backfill settle --from 2026-12-21 --to 2026-12-27 --wait
defaults:
  timezone: Asia/Shanghai

calendars:
  cn:
    weekdays: MON-FRI
    except: [2027-02-05..2027-02-12]
    also: [2027-02-14]

jobs:
  settle:
    description: Settles the orders of one region since the last business day
    schedule: "0 30 2 * * ?"
    calendar: cn
    shards: [north, south, east, west]
    command: |
      echo "settling $DAPHNIS_SHARD_PARAM from $DAPHNIS_PREVIOUS_SCHEDULED_AT to $DAPHNIS_SCHEDULED_AT"
      # The amount is made up from the date and the shard.
      echo $(( $(echo "$DAPHNIS_SCHEDULED_DATE" | tr -d -) % 10000 * 10 + DAPHNIS_SHARD )) > "$DAPHNIS_OUTPUT"

  merge:
    description: Adds up the amounts of all regions for one business date
    after: [settle]
    # A real job would read the file with a JSON parser, such as jq.
    command: |
      grep -o '"output":"[0-9]*"' "$DAPHNIS_UPSTREAM" | tr -dc '0-9\n' |
        awk '{ total += $1 } END { print total }' > "$DAPHNIS_OUTPUT"
      echo "merged $DAPHNIS_SCHEDULED_DATE: $(cat "$DAPHNIS_OUTPUT")"

  report:
    description: Raises `overdue` if the report of a business day is not out by 06:00
    after: [merge]
    command: echo "the report for $DAPHNIS_SCHEDULED_DATE is based on $(cat "$DAPHNIS_UPSTREAM")"
    alerts: {done_by: "06:00"}
