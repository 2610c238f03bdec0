# Prometheus alerting rules. Scrape each namespace as a job of its own, with "trunkline" in its name.
# Every node of a cluster reports all entities and stores, which is why these take the `max`.
groups:
  - name: trunkline-servers
    rules:
      - alert: TrunklineDown
        expr: up{job=~".*trunkline.*"} == 0 or absent(up{job=~".*trunkline.*"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot read Trunkline {{ $labels.instance }}"
          description: The server is down, or the token has expired. See `trunkline metrics-token`.

      - alert: TrunklineStoreDown
        expr: max by (job, store) (trunkline_store_available) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Store {{ $labels.store }} of {{ $labels.job }} is down, or hangs"
          description: "`trunkline cluster status` says why."

      - alert: TrunklineStoreFull
        expr: max by (job, store) (trunkline_store_full) == 1
        labels: {severity: critical}
        annotations:
          summary: "Store {{ $labels.store }} of {{ $labels.job }} refuses sends for lack of room"
          description: Receive or purge messages, or give it more room.

      - alert: TrunklineSpaceLow
        expr: min by (job) (trunkline_store_free_bytes / trunkline_store_capacity_bytes) < 0.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has {{ $value | humanizePercentage }} of its space left"
          description: Sends stop at 256 MB of a disk, or at 10% of a database's size limit.

      - alert: TrunklineCommitsSlow
        expr: >-
          histogram_quantile(0.99,
            max by (job, store, le) (rate(trunkline_store_commit_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Commits of store {{ $labels.store }} of {{ $labels.job }} are slow"
          description: If the sync time is as high, the cause is the disk or the standby.

      - alert: TrunklineRefusesWork
        expr: >-
          sum by (job, reason) (rate(trunkline_refusals_total{reason=~"quota|busy|internal"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps refusing clients: {{ $labels.reason }}"
          description: An entity or a store is full, a store is down, or clients are at a limit.

      - alert: TrunklineRefusesCredentials
        expr: sum by (job) (rate(trunkline_refusals_total{reason="unauthorized"}[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps refusing credentials"
          description: A client has a revoked key or lacks a right, or someone is guessing.

  - name: trunkline-cluster
    rules:
      - alert: TrunklineNodeCutOff
        expr: >-
          max by (job, instance) (trunkline_nodes{state="unreachable"}) > 0
          or min by (job, instance) (trunkline_database_available) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach a database, or another node"
          description: "`trunkline cluster status` on that node says which."

      # Leave this one out if your database has no standby, or is replicated below PostgreSQL.
      - alert: TrunklineCommitsUnprotected
        expr: >-
          max by (job, database)
            (trunkline_database_protected + trunkline_database_waiting_for_standby) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.database }} has no synchronous standby"
          description: What is confirmed now would be lost with that one server.

      - alert: TrunklineCommitsWaitForStandby
        expr: max by (job, database) (trunkline_database_waiting_for_standby) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.database }} confirms nothing until its standby returns"
          description: Bring the standby back, or let the primary go on alone.

      - alert: TrunklineDatabaseWentBack
        expr: max by (job, database) (trunkline_database_went_back_total) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.database }} has lost confirmed commits"
          description: A stale standby was promoted, or a snapshot put back. Restart every node.

  - name: trunkline-entities
    rules:
      - alert: TrunklineMessagesWait
        expr: max by (job, entity) (trunkline_entity_oldest_message_age_seconds) > 600
        labels: {severity: warning}
        annotations:
          summary: "A message has waited in {{ $labels.entity }} for {{ $value | humanizeDuration }}"
          description: Its receivers are away, or too slow.

      - alert: TrunklineMessagesDie
        expr: >-
          sum by (job, entity) (max by (job, entity, store)
            (increase(trunkline_entity_dead_lettered_messages_total[10m]))) > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages of {{ $labels.entity }} are being dead-lettered"
          description: The console groups them by reason, and redrives them.

      - alert: TrunklineMessagesSetAside
        expr: max by (job, entity) (trunkline_entity_messages{state="set_aside"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.entity }} has messages that cannot be delivered"
          description: They are damaged, or made the broker fail. Run `trunkline check`.

      # A topic's limit covers its subscriptions.
      - alert: TrunklineEntityNearlyFull
        expr: >-
          sum by (job, root) (label_replace(max by (job, entity) (trunkline_entity_size_bytes),
            "root", "$1", "entity", "(.+?)(?i:/subscriptions/[^/]+)?"))
          / max by (job, root)
            (label_replace(trunkline_entity_size_limit_bytes, "root", "$1", "entity", "(.+)"))
          > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.root }} is at {{ $value | humanizePercentage }} of its size limit"
          description: At the limit it refuses sends. Dead letters count too.
