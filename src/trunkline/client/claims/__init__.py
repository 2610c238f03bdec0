"""Claim check: the payload goes to a store, and a reference to it goes through the broker.

`desk.Desk` checks payloads in and out for any transport, and needs no Service Bus SDK.
`blocking.ClaimCheck` and `aio.ClaimCheck` put it around the SDK's senders and receivers.
"""
