# Build docker/Dockerfile, and push it where the cluster can pull it.
image: gradus:local

# The names of Secrets that exist already. The first two are required unless `insecure`.
tlsSecret: "" # With tls.crt and tls.key.
tokenSecret: "" # With `tokens`: one a line, each optionally followed by a tenant.
postgresSecret: "" # With `url`. Unset: one server, which keeps its sessions on a volume.
insecure: false

replicas: 3 # With PostgreSQL.

storage: # Without it.
  size: 10Gi
  className: ""

# The server sets its own limits from the container's.
resources:
  requests: {cpu: "1", memory: 2Gi}
  limits: {memory: 2Gi}

# Further flags, as variables: {GRADUS_MAX_SESSIONS: 5000}.
env: {}
