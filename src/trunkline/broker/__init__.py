"""What queues, topics, locks, sessions and transactions mean. No sockets, no SQL."""
