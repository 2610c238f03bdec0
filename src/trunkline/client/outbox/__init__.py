"""A durable queue in front of a sender.

The `policy` encodes each message (`stored_message`) and adds it to the `store`. The `forwarder`
takes it from there in the background.
"""
