"""Service Bus on the wire. It reaches messages only through `routing`.

Getting in:

    ports, listener             the sockets, and telling protocols apart by their first bytes
    shared_port                 accepting evenly, when workers share the sockets
    late                        what loads when a connection first needs it: TLS and HTTP
    tls                         TLS over a connection whose first bytes were already read
    tls_identity, certificates  the certificate that is shown, and the authority that issues it
    host_names                  the names that a certificate can be for
    plain_text                  refusing a remote client that has no TLS
    memory/                     the memory that clients may hold, and the limits for each address
    meter, http_framing         holding each connection to those limits, and to its turn
    turns                       long work, shared out over turns of the event loop
    layer                       what `tls`, `meter` and `websocket` have in common
    auth, oidc                  who may do what, by key or by JSON web token
    refusal_log                 logging whom `auth` refuses, at a bounded rate
    key_rates                   a key's limit of messages a second, over all nodes
    key_tokens                  the JSON web tokens that a key can sign in for
    send_rights                 what a send needs besides Send, if it uses Trunkline's additions

The protocols:

    amqp/, websocket            AMQP, on a socket or in a WebSocket
    http/                       the REST, Atom and operations APIs, and metrics
    resource_manager/           Azure Resource Manager's API, on a port of its own
    chunks                      a large body as a stream, for both
    refusals                    counts the errors that both answer with
"""
