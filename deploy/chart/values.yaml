# See docs/reference/kubernetes.md. Secrets are named here, and never given as values.

image:
  # Required: where you have pushed the image of deploy/Dockerfile, with its tag or digest.
  name: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Names by which clients outside Kubernetes call it. The Service's own are always included.
# The first start fixes them in the certificate authority.
hostnames: []
clusterDomain: cluster.local

# The text of a configuration file, for entities and settings: --set-file config=trunkline.toml
config: ""

# Lets clients connect without TLS, on port 5672.
allowPlainText: false

secrets:
  # Its `key` is the root key. Without it, the first start makes one.
  rootKey: ""
  # Of type kubernetes.io/tls. Without it, the server issues its own certificate.
  tls: ""
  # Each of its entries becomes a variable, such as AWS_SECRET_ACCESS_KEY for `payloads`.
  environment: ""

# Where large bodies go, as s3://… or az://…. By default they are with the messages.
payloads: ""

# The volume of a single server. It outlives the release.
storage:
  size: 10Gi
  # A block device: SQLite's locks are not safe on a network file system.
  className: ""

cluster:
  # Naming a Secret here makes a cluster. Its `store` has the postgresql:// URLs, with spaces
  # between them. Its other entries are files in /secrets/store, such as one for sslrootcert.
  storeSecret: ""
  nodes: 3
  # How large each database may grow. 0 is no limit.
  databaseSizeMb: 0

service:
  type: ClusterIP
  annotations: {}

disruptionBudget:
  # With 0, draining a machine waits for you.
  maxUnavailable: 1

podMonitor:
  # Naming a Secret with `token` and `ca.pem` makes a PodMonitor, for the Prometheus Operator.
  secret: ""
  labels: {}

resources:
  # A node uses about one core. A limit on CPU would hold up its commits and leases.
  requests:
    cpu: 500m
    memory: 512Mi
  limits:
    memory: 2Gi

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
