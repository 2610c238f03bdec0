"""The relay inside `trunkline serve`.

A sender waits at the node that it reached, under a ticket that names that node. A listener is told
of it over its control channel, and answers there or by opening the ticket's address. In a cluster
every control channel is mirrored to the other nodes, and a listener that brings a ticket to the
wrong node is passed on to the right one. Nothing is stored.

    front                  picks out the relay's requests, and hands them to `actions`
    actions, handshake     who may listen, connect or call, and taking a socket from aiohttp
    hub                    where senders and listeners meet, and their sockets are spliced
    channel                a listener's control channel, and the token that keeps it open
    requests               one relayed HTTP request, and checking its response
    peers                  all of that across a cluster
"""
