"""Claim check: the payload goes to a store, and a reference to it goes through the broker.

For any transport, without the Service Bus SDK. `client.claims` wraps the SDK around it, and
`federation.steps.claims` makes steps of it. Start at `codec`:

    codec, settings        the entry point, and its options and keys
    check_in, check_out    from a payload to a claim, and back; `errors` says why not
    claim, foreign         our format, and the events and claims that others write
    references             which of those a message has, if any
    streams, fields        compression, encryption, and sensitive fields of JSON
    payload                a payload's bytes, in memory or in a file
    store                  how payloads lie in a store, and for how long
    destinations           which namespaces a store's claims went to
    event_log              which blobs' events were handled
    sweep                  deletes what is overdue, after reading every message through `namespaces`
"""
