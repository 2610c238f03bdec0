"""Our own client of a namespace, Trunkline's or Azure's, for the commands and for federation.

endpoint           where it is, and how to prove who we are
connection         AMQP. Start here: it makes the next three
sender, receiver   links, which share `links`. A `received` message stays encoded
operations         `$management`: peek, schedule, renew. `session_lock` renews for a while
requests, tokens   request and reply over two links, and `$cbs` on top of that
administration     HTTP: entities and rules. `keys` and `operator` add Trunkline's own routes
errors, backoff    whether a failed request can have taken effect, and when to try again
"""
