# Scrapes the fleet of Compose or of local-fleet. For another, change the targets, but not the start of the jobs' names.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: daphnis-server
    # Delete the next two lines for local-fleet, which has no TLS.
    scheme: https
    tls_config: {ca_file: secrets/ca.crt}
    authorization: {credentials_file: secrets/viewer-token}
    static_configs:
      - targets: ["127.0.0.1:7420", "127.0.0.1:7421"]

  # One for each namespace, as each has its own token.
  - job_name: daphnis-executor-default
    authorization: {credentials_file: secrets/default.metrics-token}
    static_configs:
      - targets: ["127.0.0.1:7431", "127.0.0.1:7432", "127.0.0.1:7433"]
