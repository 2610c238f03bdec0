"""AMQP 1.0 for both roles. Knows nothing of Service Bus.

Values      types, encoder, decoder; fields and cursor read composites
On the wire frames, performatives, termini, states, sasl, message
Endpoints   connection > session > sender, receiver > link. They do no I/O, and tell their user
            through the handler protocols that they define. A link sees what is above it only as
            session_base
Their parts output, gatherer, delivery, timers, limits, sizes, errors
On asyncio  protocol runs a connection on a transport
"""
