"""Several nodes as one namespace: leases on the stores, and reaching their brokers."""
