# One server, reachable from this machine only: docker compose -f docker/compose.yaml up
name: gradus
services:
  gradus:
    image: gradus:local
    build: {context: .., dockerfile: docker/Dockerfile}
    environment:
      # Inside its container it listens on every address. The port below is what keeps it private.
      GRADUS_INSECURE: "true"
    ports: ["127.0.0.1:50051:50051"]
    volumes: [data:/var/lib/gradus]
    read_only: true
    stop_grace_period: 5m
    restart: unless-stopped
volumes:
  data:
