# After `mvn verify` in sdk/java, run `daphnis up -f jobs.yaml` in this folder.
jobs:
  count-primes:
    description: Counts the primes below 2,000,000 in Java, a quarter of the range on each shard
    schedule: "@every 10s"
    shards: 4
    param: "2000000"
    timeout: 1m
    retry: {times: 2, backoff: 1s}
    handler: {worker: java -jar target/daphnis-example.jar, name: count-primes}
