"""The async forms, which wrap the senders and receivers of `azure.servicebus.aio`."""
