# /etc/patroni/config.yml
scope: bus
name: "@NAME@"

bootstrap:
  # Read once. Later, `patronictl edit-config` changes these for both sites.
  dcs:
    # Only a standby that has every confirmed commit may be promoted.
    synchronous_mode: true
    # With true, nothing is confirmed while there is no standby.
    synchronous_mode_strict: false
    # A silent primary is replaced after `ttl` seconds. This is the least that Patroni allows.
    ttl: 20
    loop_wait: 2
    retry_timeout: 6
    # If PostgreSQL crashes and its machine does not, fail over rather than wait for its recovery.
    primary_start_timeout: 0
    postgresql:
      use_pg_rewind: true
      parameters:
        # Commits wait this long for a silent standby.
        wal_sender_timeout: 5s
        wal_receiver_timeout: 5s
        wal_retrieve_retry_interval: 1s
        # A site that has missed more than this needs `patronictl reinit`.
        wal_keep_size: 16GB
        max_connections: 200
  initdb:
    - encoding: UTF8
    - locale: C
    - data-checksums
  post_bootstrap: psql --no-psqlrc --set ON_ERROR_STOP=1 --file /etc/patroni/database.sql

postgresql:
  listen: "@ADDRESS@:5432"
  connect_address: "@ADDRESS@:5432"
  bin_dir: /usr/lib/postgresql/15/bin
  data_dir: /var/lib/postgresql/bus
  pgpass: /var/lib/postgresql/bus.pgpass
  use_unix_socket: true
  # A former primary that cannot be rewound is copied afresh.
  remove_data_directory_on_rewind_failure: true
  basebackup:
    checkpoint: fast
  authentication:
    superuser:
      username: postgres
      password: "@SUPERUSER_PASSWORD@"
      sslmode: verify-ca
      sslrootcert: /etc/patroni/ca.pem
    replication:
      username: replicator
      password: "@REPLICATOR_PASSWORD@"
      sslmode: verify-ca
      sslrootcert: /etc/patroni/ca.pem
  parameters:
    unix_socket_directories: /var/run/postgresql
    ssl: "on"
    ssl_cert_file: /etc/patroni/machine.pem
    ssl_key_file: /etc/patroni/machine.key
  pg_hba:
    - local all postgres peer
    - hostssl all all @A@/32 scram-sha-256
    - hostssl all all @B@/32 scram-sha-256
    - hostssl replication replicator @A@/32 scram-sha-256
    - hostssl replication replicator @B@/32 scram-sha-256

# A primary that hangs on needs no fencing: without its standby it confirms nothing.
watchdog:
  mode: "off"

etcd3:
  hosts: ["@A@:2379", "@B@:2379", "@WITNESS@:2379"]
  protocol: https
  cacert: /etc/patroni/ca.pem
  cert: /etc/patroni/machine.pem
  key: /etc/patroni/machine.key

restapi:
  listen: "@ADDRESS@:8008"
  connect_address: "@ADDRESS@:8008"
  verify_client: required
  cafile: /etc/patroni/ca.pem
  certfile: /etc/patroni/machine.pem
  keyfile: /etc/patroni/machine.key

ctl:
  cacert: /etc/patroni/ca.pem
  certfile: /etc/patroni/machine.pem
  keyfile: /etc/patroni/machine.key
