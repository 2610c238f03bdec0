"""Service Bus over HTTP. `web` is the server that carries all of it.

administration         the Atom API
runtime, messages      sending and receiving; `large_content` streams a large body
operations/            the JSON API of the console and the operator's commands
websocket_upgrade      the way in for AMQP in a WebSocket
metrics                for Prometheus; `process_figures` gathers those of all workers
"""
