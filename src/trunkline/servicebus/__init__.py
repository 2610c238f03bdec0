"""The Service Bus dialect that servers and clients share."""
