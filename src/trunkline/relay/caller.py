"""Calls a service through whichever of its namespaces works."""

import asyncio
import logging
import random
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, closing, nullcontext
from dataclasses import dataclass
from typing import Self, TypeVar

import aiohttp
from multidict import CIMultiDictProxy

from trunkline.relay.dialling import CONNECT_TIMEOUT_S
from trunkline.relay.errors import NotDelivered, OutcomeUnknown, RelayError
from trunkline.relay.http_client import HttpClient
from trunkline.relay.hybrid_connection import HybridConnection, Namespace, places, token_headers
from trunkline.relay.websocket import WebSocket

T = TypeVar("T")

IDEMPOTENT_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})

_log = logging.getLogger(__name__)


# Above what socket buffers swallow before a relay's refusal is seen.
KEPT_BYTES_MAX = 16 * 1024 * 1024


class StreamedBody:
    """A request's body that comes as a stream, and may be needed for a second namespace."""

    def __init__(self, source: AsyncIterable[bytes]) -> None:
        self._source = aiter(source)
        self._kept: list[bytes] = []
        self._taken_bytes = 0
        self._taking: asyncio.Future[bytes | None] | None = None

    def from_the_start(self) -> AsyncIterator[bytes]:
        if self._taken_bytes > KEPT_BYTES_MAX:
            raise NotDelivered("It was not tried: too much of the body has gone to send it again.")
        return self._chunks()

    def close(self) -> None:
        if self._taking:
            self._taking.cancel()

    async def _chunks(self) -> AsyncIterator[bytes]:
        for chunk in self._kept:
            yield chunk
        while (taken := await self._take()) is not None:
            yield taken

    async def _take(self) -> bytes | None:
        # Cancelling an attempt must not cancel the source, which would then seem to have ended.
        self._taking = self._taking or asyncio.ensure_future(anext(self._source, None))
        chunk = await asyncio.shield(self._taking)
        if chunk is not None:
            self._taking = None
            self._taken_bytes += len(chunk)
            self._kept.append(chunk)
            if self._taken_bytes > KEPT_BYTES_MAX:
                self._kept.clear()
        return chunk


@dataclass(frozen=True)
class Reply:
    """The service's own answer, whatever its status."""

    status: int
    reason: str
    headers: CIMultiDictProxy[str]
    body: bytes


class Caller:
    """Starts with a namespace chosen at random, and stays with the last one that worked."""

    def __init__(
        self,
        namespaces: Namespace | Sequence[Namespace],
        name: str | None = None,
        *,
        connect_timeout_s: float = CONNECT_TIMEOUT_S,
    ) -> None:
        self._places = places(namespaces, name)
        random.shuffle(self._places)
        self._connect_timeout_s = connect_timeout_s
        self._http = HttpClient(connect_timeout_s)

    @property
    def active(self) -> str:
        """Where the next call goes first, as `host/name`."""
        return self._places[0].label

    async def connect(
        self,
        path: str = "",
        *,
        headers: Mapping[str, str] | None = None,
        subprotocols: Sequence[str] = (),
    ) -> WebSocket:
        """Raises NotDelivered. A connection that breaks later is not replaced."""

        async def attempt(place: HybridConnection) -> WebSocket:
            fields = {**(headers or {}), **token_headers(await place.token())}
            return await place.open("connect", path, fields, subprotocols, self._connect_timeout_s)

        return await self._first_that_works(attempt, repeatable=True)

    async def request(
        self,
        method: str,
        path: str = "",
        *,
        headers: Mapping[str, str] | None = None,
        body: bytes | AsyncIterable[bytes] | None = None,
        idempotent: bool | None = None,
    ) -> Reply:
        """Raises NotDelivered or OutcomeUnknown.

        A request that may have run is repeated only if `idempotent`, which by default follows from
        the method.
        """

        async def read(response: aiohttp.ClientResponse) -> Reply:
            content = await self._http.read(response)
            return Reply(response.status, response.reason or "", response.headers, content)

        with _resendable(body) as data:
            return await self._exchange(method, path, headers, data, idempotent, read)

    @asynccontextmanager
    async def stream(
        self,
        method: str,
        path: str = "",
        *,
        headers: Mapping[str, str] | None = None,
        body: bytes | AsyncIterable[bytes] | None = None,
        idempotent: bool | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Like `request`, but the body is still to be read. A failure in it is not made good."""

        async def unread(response: aiohttp.ClientResponse) -> aiohttp.ClientResponse:
            return response

        with _resendable(body) as data:
            response = await self._exchange(method, path, headers, data, idempotent, unread)
            async with response:
                yield response

    async def close(self) -> None:
        await self._http.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _exchange(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None,
        body: bytes | StreamedBody | None,
        idempotent: bool | None,
        finish: Callable[[aiohttp.ClientResponse], Awaitable[T]],
    ) -> T:
        repeatable = method.upper() in IDEMPOTENT_METHODS if idempotent is None else idempotent

        async def attempt(place: HybridConnection) -> T:
            data = body.from_the_start() if isinstance(body, StreamedBody) else body
            return await finish(
                await self._http.send(place, method, path, headers or {}, data, reuse=repeatable)
            )

        return await self._first_that_works(attempt, repeatable)

    async def _first_that_works(
        self, attempt: Callable[[HybridConnection], Awaitable[T]], repeatable: bool
    ) -> T:
        order = self._places  # replaced and never changed, so concurrent calls swap only once
        failures: dict[HybridConnection, RelayError] = {}
        for place in order:
            try:
                result = await attempt(place)
            except RelayError as error:
                failures[place] = error
                if isinstance(error, OutcomeUnknown) and not repeatable:
                    break
            else:
                if failures and self._places[0] is order[0]:
                    self._places = [place, *(other for other in order if other is not place)]
                    reason = str(failures[order[0]])
                    _log.warning("relay.swapped", extra={"place": place.label, "reason": reason})
                return result
        unknown = [each for each in failures.values() if isinstance(each, OutcomeUnknown)]
        status = next((each.status for each in unknown or failures.values() if each.status), None)
        description = " ".join(f"{place.label}: {error}" for place, error in failures.items())
        raise (OutcomeUnknown if unknown else NotDelivered)(description, status)


def _resendable(
    body: bytes | AsyncIterable[bytes] | None,
) -> AbstractContextManager[bytes | StreamedBody | None]:
    return closing(StreamedBody(body)) if isinstance(body, AsyncIterable) else nullcontext(body)
