"""Trunkline: a Service Bus that you run yourself."""
