# One server, for clients on this machine that have its token.
#
#   export GRADUS_TOKEN=$(openssl rand -hex 32)
#   docker compose -f docker/compose.yaml up
name: gradus
services:
  gradus:
    image: gradus:local
    build: {context: .., dockerfile: docker/Dockerfile}
    environment:
      GRADUS_TOKENS: ${GRADUS_TOKEN:?set GRADUS_TOKEN, as to the output of openssl rand -hex 32}
      # It has no TLS, since the port is published on loopback only.
      GRADUS_INSECURE: "true"
    ports: ["127.0.0.1:50051:50051"]
    volumes: [data:/var/lib/gradus]
    read_only: true
    stop_grace_period: 5m
    restart: unless-stopped
volumes:
  data:
