"""Service Bus on the wire: the listener, authentication, AMQP links and the HTTP APIs."""
