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
    from trunkline.relay.caller import Caller as Caller
    from trunkline.relay.caller import Reply as Reply
    from trunkline.relay.errors import NotDelivered as NotDelivered
    from trunkline.relay.errors import OutcomeUnknown as OutcomeUnknown
    from trunkline.relay.errors import RelayError as RelayError
    from trunkline.relay.exchange import Request as Request
    from trunkline.relay.exchange import Response as Response
    from trunkline.relay.listener import Listener as Listener
    from trunkline.relay.offer import Offer as Offer
    from trunkline.relay.websocket import WebSocket as WebSocket
    from trunkline.remote.endpoint import Endpoint as Endpoint

_HOMES = {
    "relay.caller": ("Caller", "Reply"),
    "relay.errors": ("NotDelivered", "OutcomeUnknown", "RelayError"),
    "relay.exchange": ("Request", "Response"),
    "relay.listener": ("Listener",),
    "relay.offer": ("Offer",),
    "relay.websocket": ("WebSocket",),
    "remote.endpoint": ("Endpoint",),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"trunkline.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
