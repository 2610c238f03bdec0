"""What queues, topics, locks, sessions and transactions mean. No sockets, no SQL.

It has two sides, joined only by the plain values in `commands`:

    front/       runs on every node. It picks a request's partition, and deals out what is ready
    writer/      runs where a store is owned. It carries out commands, and commits them

Both sides use:

    catalogue    the entities and keys; `admin/` changes them
    messages/    a message's bytes on the way in and on the way out
    operations/  an operator's commands: search, purge, redrive
    records      what a store holds; `storage` is what a database must provide
    lanes        how stored messages are addressed; also `partitioning` and `tokens`
    refusals     the errors that both give
    clock        the time
"""
