"""The test kit: the controls of `serve --testing`, and the pytest plugin that uses them.

In the test's process:

    plugin   the `trunkline` fixture
    server   starts `serve --testing`
    sandbox  what a test gets: a client of the controls

In the server, where `kit` puts them together:

    routes, controls    the controls over HTTP, and what they do
    clock               a clock that can be reset
    faults, port        what can go wrong, and where it strikes: between gateway and broker
    switchable          a broker that can be taken down
    connections         finding the connection that a fault is to break

pytest imports this package in every run, so it imports nothing.
"""
