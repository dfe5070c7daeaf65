apiVersion: 1

providers:
  - name: spendgate
    type: file
    options:
      path: /var/lib/grafana/dashboards
