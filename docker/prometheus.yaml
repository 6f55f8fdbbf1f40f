scrape_configs:
  - job_name: gradus
    scrape_interval: 5s
    static_configs:
      - targets: [replica1:9090, replica2:9090, replica3:9090]
