"""The relay inside `trunkline serve`.

A sender waits at the node that it reached, under a ticket that names that node. A listener is told
of it over its control channel, and answers there or by opening the ticket's address. In a cluster
every control channel is mirrored to the other nodes, and a listener that brings a ticket to the
wrong node is passed on to the right one. Nothing is stored.
"""
