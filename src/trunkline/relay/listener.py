"""Offers a service through the hybrid connections of one or more namespaces."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import Self

from trunkline.relay.errors import NotDelivered, RelayError
from trunkline.relay.exchange import Request, RequestHandler, Response, answer
from trunkline.relay.hybrid_connection import HybridConnection, Namespace, places, token_headers
from trunkline.relay.offer import ConnectionHandler, Offer
from trunkline.relay.protocol import ControlMessage, read_message, send_message
from trunkline.relay.tasks import Tasks
from trunkline.relay.websocket import WebSocket
from trunkline.remote.backoff import Backoff, token_renewal_s
from trunkline.remote.endpoint import Token

PAUSE_LONGEST_S = 5.0
CLOSE_WAIT_S = 5.0  # for requests that are being handled

_log = logging.getLogger(__name__)


class Listener:
    """Listens in all namespaces at once, and keeps reconnecting to any that it loses.

    Each handler runs in a task of its own. It only ever dials out.
    """

    def __init__(
        self,
        namespaces: Namespace | Sequence[Namespace],
        name: str | None = None,
        *,
        on_request: RequestHandler | None = None,
        on_connection: ConnectionHandler | None = None,
    ) -> None:
        if not (on_request or on_connection):
            raise ValueError("Give on_request, on_connection or both.")
        self._places = places(namespaces, name)
        self._on_request = on_request or _no_requests
        self._on_connection = on_connection or _no_connections
        self._troubles: dict[HybridConnection, RelayError | None] = {}
        self._changed = asyncio.Event()
        self._channels, self._requests, self._connections = Tasks(), Tasks(), Tasks()

    @property
    def online(self) -> list[str]:
        """Where it is listening now, each as `host/name`."""
        return [place.label for place, trouble in self._troubles.items() if trouble is None]

    async def start(self) -> None:
        """Returns once each namespace has been tried.

        Raises NotDelivered if all of them refuse the token or the name. One that is merely away is
        waited for in the background, so that a service can start during an outage.
        """
        for place in self._places:
            self._channels.start(self._keep_listening(place))
        try:
            while len(self._troubles) < len(self._places):
                self._changed.clear()
                await self._changed.wait()
            troubles = self._troubles.items()
            if all(trouble and trouble.status in (401, 403, 404) for _, trouble in troubles):
                raise NotDelivered(" ".join(f"{at.label}: {why}" for at, why in troubles))
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        await self._requests.close(CLOSE_WAIT_S)
        for tasks in (self._channels, self._requests, self._connections):
            await tasks.close()
        self._troubles.clear()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _keep_listening(self, place: HybridConnection) -> None:
        backoff = Backoff(PAUSE_LONGEST_S)
        while True:
            began_s = time.monotonic()
            try:
                await self._listen(place)
            except RelayError as error:
                self._report(place, error)
            except (OSError, ValueError) as error:
                self._report(place, RelayError(str(error)))
            if time.monotonic() - began_s > PAUSE_LONGEST_S:
                backoff.reset()
            await backoff.pause()

    async def _listen(self, place: HybridConnection) -> None:
        token = await place.token()
        control = await place.open("listen", "", token_headers(token))
        renewing = self._channels.start(_renew(place, control, token))
        self._report(place, None)
        try:
            while True:
                told = await read_message(control)
                if told.kind == "request":
                    self._requests.start(answer(place, control, told, self._on_request))
                elif told.kind == "accept":
                    self._connections.start(self._offer(place, told))
        finally:
            renewing.cancel()
            control.hang_up()

    async def _offer(self, place: HybridConnection, told: ControlMessage) -> None:
        await Offer(place, told.fields).run(self._on_connection)

    def _report(self, place: HybridConnection, trouble: RelayError | None) -> None:
        if trouble is None:
            _log.info("relay.online", extra={"place": place.label})
        elif str(trouble) != str(self._troubles.get(place)):
            _log.warning("relay.offline", extra={"place": place.label, "reason": str(trouble)})
        self._troubles[place] = trouble
        self._changed.set()


async def _renew(place: HybridConnection, control: WebSocket, token: Token | None) -> None:
    while token:
        await asyncio.sleep(token_renewal_s(token.expires_s - time.time(), least_s=0.5))
        try:
            token = await place.token() or token
        except RelayError as error:
            _log.warning("relay.not_renewed", extra={"place": place.label, "reason": str(error)})
        else:
            await send_message(control, ControlMessage("renewToken", {"token": token.text}))


async def _no_requests(request: Request) -> Response:
    return Response(501, "This service takes connections, not HTTP requests.")


async def _no_connections(offer: Offer) -> None:
    await offer.reject(501, "This service takes HTTP requests, not connections.")
