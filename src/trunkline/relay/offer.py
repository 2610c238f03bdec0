"""A sender that wants a connection, at the listener."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

from multidict import CIMultiDict

from trunkline.relay import protocol
from trunkline.relay.dialling import dial
from trunkline.relay.errors import RelayError
from trunkline.relay.hybrid_connection import HybridConnection
from trunkline.relay.websocket import WebSocket

_log = logging.getLogger(__name__)


class Offer:
    def __init__(self, place: HybridConnection, fields: dict[str, Any]) -> None:
        self._place = place
        self._address: str = fields["address"]
        self._answered = False
        self._socket: WebSocket | None = None
        where = urlsplit(self._address)
        query = protocol.own_query(where.query)
        # What follows the hybrid connection's name, with the query, percent-encoded.
        self.path = protocol.suffix_of(where.path, f"$hc/{place.name}") + (query and f"?{query}")
        self.headers = CIMultiDict[str](fields.get("connectHeaders") or {})
        offered = self.headers.get("Sec-WebSocket-Protocol", "").split(",")
        self.subprotocols = [name for name in map(str.strip, offered) if name]

    async def accept(self, subprotocol: str | None = None) -> WebSocket:
        """The socket is closed when the handler returns. Raises RelayError if the sender left."""
        self._answered = True
        chosen = [subprotocol] if subprotocol else []
        self._socket = await dial(self._address, self._place.tls, None, chosen)
        return self._socket

    async def reject(self, status: int = 403, description: str = "The listener refused.") -> None:
        if not 400 <= status <= 599:
            raise ValueError("A rejection's status is from 400 to 599.")
        self._answered = True
        verdict = (
            f"&{protocol.STATUS_PARAMETER}={status}"
            f"&{protocol.DESCRIPTION_PARAMETER}={quote(description, safe='')}"
        )
        with suppress(RelayError):  # the relay acknowledges with 410
            (await dial(self._address + verdict, self._place.tls)).abort()

    async def run(self, handler: "ConnectionHandler") -> None:
        """Gives it to the handler, and leaves no sender waiting afterwards."""
        try:
            await handler(self)
            if self._socket:
                await self._socket.close()
            elif not self._answered:
                await self.reject()
        except Exception as error:
            if not (self._answered and isinstance(error, ConnectionError | RelayError)):
                _log.exception("relay.handler_failed", extra={"place": self._place.label})
            if not self._answered:
                await self.reject(500, "The service failed.")
        finally:
            if self._socket:
                self._socket.abort()


ConnectionHandler = Callable[[Offer], Awaitable[None]]
