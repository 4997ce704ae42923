# yaml-language-server: $schema=../../docs/jobs.schema.json
#
# Two jobs that never run at the same time, because they share a pool of one seat. To see one wait for the other:
#   daphnis trigger post-entries; daphnis trigger audit-ledger; daphnis why audit-ledger
pools:
  ledger: 1

jobs:
  post-entries:
    description: Writes to the ledger for three seconds
    pool: ledger
    command: |
      echo "posting from $(date +%T)"
      sleep 3
      echo "posted at $(date +%T)"

  audit-ledger:
    description: Reads the ledger for a second, while nothing writes to it
    pool: ledger
    command: |
      echo "auditing from $(date +%T)"
      sleep 1
      echo "audited at $(date +%T)"
