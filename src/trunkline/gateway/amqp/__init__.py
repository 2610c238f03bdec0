"""Service Bus over AMQP: links, $cbs, $management and transactions."""
