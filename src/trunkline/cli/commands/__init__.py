"""The commands. `cli.main` lists them, and imports only the one that runs.

    Commands                                Helped by
    serve, federate, relay
    connection_string, keys, certificates
    entities, rules                         entity_options, rule_options, consequences
    apply                                   manifest_files
    migrate
    send, receive                           send_input, message_output, message_files
    operations, locks                       message_output, walk_bar
    audit, connections
    console, cluster
    backup, check                           backup_shared
    outbox, claims

`options` has the options that several commands take, and `values` reads what is typed into them.
"""
