# Three replicas on PostgreSQL behind HAProxy, with Prometheus, for clients on this machine that have
# the token.
#
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16)    # Keep it: the database remembers the first.
#   export GRADUS_TOKEN=$(openssl rand -hex 32)
#   docker compose -f docker/compose.replicas.yaml up
name: gradus-replicas

x-replica: &replica
  image: gradus:local
  pull_policy: never
  environment:
    GRADUS_POSTGRES: postgresql://gradus@postgres/gradus
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    GRADUS_TOKENS: ${GRADUS_TOKEN:?set GRADUS_TOKEN, as to the output of openssl rand -hex 32}
    # They have no TLS, since the port is published on loopback only.
    GRADUS_INSECURE: "true"
    GRADUS_METRICS: 0.0.0.0:9090
    GRADUS_LOG_FORMAT: json
    GRADUS_DRAIN: "2"
  depends_on:
    postgres: {condition: service_healthy}
  read_only: true
  stop_grace_period: 5m
  restart: unless-stopped

services:
  replica1:
    <<: *replica
    pull_policy: build
    build: {context: .., dockerfile: docker/Dockerfile}
  replica2: *replica
  replica3: *replica

  haproxy:
    image: haproxy:2.6
    environment:
      LISTEN: 0.0.0.0:50051
      REPLICA_1: replica1:50051
      REPLICA_2: replica2:50051
      REPLICA_3: replica3:50051
      METRICS_PORT_1: "9090"
      METRICS_PORT_2: "9090"
      METRICS_PORT_3: "9090"
    volumes: [./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro]
    ports: ["127.0.0.1:50051:50051"]
    depends_on: [replica1, replica2, replica3]
    restart: unless-stopped

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: gradus
      POSTGRES_INITDB_ARGS: --data-checksums
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, gradus]
      interval: 2s
      retries: 30
    volumes: [postgres:/var/lib/postgresql/data]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.53.0
    volumes: [./prometheus.yaml:/etc/prometheus/prometheus.yml:ro]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

volumes:
  postgres:
