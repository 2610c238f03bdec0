"""For applications: senders and receivers that wrap those of `azure-servicebus`."""
