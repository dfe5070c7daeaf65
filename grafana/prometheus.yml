global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: spendgate
    # In compose.yaml this name has one address for each running proxy or replica. One that stops drops out of
    # the list, so alert on absent(up{job="spendgate"} == 1) and not only on up == 0.
    dns_sd_configs:
      - names: [spendgate]
        type: A
        port: 8787
        refresh_interval: 5s
    # With `teams` in the quota file, /metrics needs SPENDGATE_METRICS_KEY. Mount a file that holds it, and add:
    # authorization: {credentials_file: /etc/prometheus/metrics-key}
