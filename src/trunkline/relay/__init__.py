"""Azure Relay's Hybrid Connections: a listener and a caller, and in `server` the relay itself.

    listener                  offers a service. It gets an `offer` of a connection, or has an
                              `exchange` of a request and its response
    caller                    calls one, with failover. `http_client` makes each attempt
    carry_tcp, carry_http     an existing service behind a listener, and a local port for a caller
    hybrid_connection         one in one namespace; `dialling` opens a socket to it
    protocol, websocket       the wire, for both ends and the server
    browsers, streaming       relayed responses: confining a page, and passing on a long body
    errors, tasks             whether a failed call can have run, and background work

The names here load on first use, so that a server that relays nothing does not pay for them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trunkline.relay.caller import Caller, Reply
    from trunkline.relay.errors import NotDelivered, OutcomeUnknown, RelayError
    from trunkline.relay.exchange import Request, Response
    from trunkline.relay.listener import Listener
    from trunkline.relay.offer import Offer
    from trunkline.relay.websocket import WebSocket
    from trunkline.remote.endpoint import Endpoint

__all__ = [
    "Caller",
    "Endpoint",
    "Listener",
    "NotDelivered",
    "Offer",
    "OutcomeUnknown",
    "RelayError",
    "Reply",
    "Request",
    "Response",
    "WebSocket",
]

_HOMES = {
    "relay.caller": ("Caller", "Reply"),
    "relay.errors": ("NotDelivered", "OutcomeUnknown", "RelayError"),
    "relay.exchange": ("Request", "Response"),
    "relay.listener": ("Listener",),
    "relay.offer": ("Offer",),
    "relay.websocket": ("WebSocket",),
    "remote.endpoint": ("Endpoint",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"trunkline.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
