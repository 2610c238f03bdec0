"""Start-up, configuration and the data folder. Each line below is used by the one above it.

    process, welcome        `serve` as a process: its environment, limits and what it prints
    supervisor              with --workers, their parent; `worker_process` is each one's start
    serving                 from a start to a stop, in any of those
    node                    `run_node`: a namespace behind its gateway. Start reading here
    http_side, running      its HTTP routes, which load at their first use; its parts
    resource_manager_side   its port for Resource Manager, if it has one
    local, cluster_opening  a namespace in SQLite or in PostgreSQL. `opening` is what they share
    local_workers, worker   one in SQLite that workers share; how a worker keeps step with the rest
    premises, listening     the folder and the sockets that a server takes
    modes                   whether it is real, the emulator or for tests
    config/                 the settings, and the files that declare entities
    folder, certificates    the data folder's files, and the certificate authority among them

What a cluster's nodes share through their first database:

    cluster_authority  the certificate authority
    config_history     which `--config` file is the newest

`backup_places` opens the same folders and databases without a server. Every command, not only
`serve`, uses `errors`, `signals` and `logs`.
"""
