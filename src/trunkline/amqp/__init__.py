"""AMQP 1.0 for both roles. Knows nothing of Service Bus."""
