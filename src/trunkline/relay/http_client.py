"""One attempt at a relayed HTTP request, and what its failure says about the service."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Mapping
from typing import TypeVar

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from trunkline.relay import protocol
from trunkline.relay.dialling import why_unreachable
from trunkline.relay.errors import NotDelivered, OutcomeUnknown, RelayError
from trunkline.relay.hybrid_connection import HybridConnection, token_headers

T = TypeVar("T")

_READ_TIMEOUT_S = protocol.RESPONSE_WAIT_S + 10  # the relay's own 504 comes first
_NEVER_DELIVERED = (400, 401, 403, 404, 429)


def plain_session(connect_timeout_s: float, *, reuse: bool) -> aiohttp.ClientSession:
    """One that passes requests and responses on as they are, and sends each once."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=not reuse),
        timeout=aiohttp.ClientTimeout(connect=connect_timeout_s, sock_read=_READ_TIMEOUT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        max_field_size=protocol.HEAD_BYTES_MAX,
        middlewares=(_once,),
    )


async def _once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp repeats a GET, PUT or DELETE after these errors, though it may have run."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise aiohttp.ClientConnectionError("The connection was lost.") from None


class HttpClient:
    def __init__(self, connect_timeout_s: float) -> None:
        self._connect_timeout_s = connect_timeout_s
        self._sessions: dict[bool, aiohttp.ClientSession] = {}
        self._probes: dict[HybridConnection, asyncio.Task[bool]] = {}

    async def send(
        self,
        place: HybridConnection,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: bytes | AsyncIterable[bytes] | None,
        *,
        reuse: bool,
    ) -> aiohttp.ClientResponse:
        """Returns the listener's response.

        Without `reuse` the request gets a new connection. A namespace that has gone then fails it
        before it is sent, where on an old connection its outcome would be unknown.
        """
        fields = CIMultiDict(headers)
        fields.update(token_headers(await place.token()))
        sending = self._session(reuse).request(
            method,
            URL(place.origin + place.target(path), encoded=True),
            headers=fields,
            data=body,
            ssl=place.tls or True,
            allow_redirects=False,
        )
        try:
            response = await self._while_alive(place, sending)
        except aiohttp.ClientConnectorCertificateError as error:
            raise NotDelivered(why_unreachable(error.certificate_error)) from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise NotDelivered(why_unreachable(error)) from None
        except (aiohttp.ClientError, OSError):
            raise OutcomeUnknown("No response came. The request may have run.") from None
        if failure := _relay_failure(response):
            response.close()
            raise failure
        return response

    async def read(self, response: aiohttp.ClientResponse) -> bytes:
        try:
            return await response.read()
        except (aiohttp.ClientError, OSError):
            raise OutcomeUnknown("The response was cut short. The request has run.") from None

    async def close(self) -> None:
        for probe in self._probes.values():
            probe.cancel()
        while self._sessions:
            await self._sessions.popitem()[1].close()

    def _session(self, reuse: bool) -> aiohttp.ClientSession:
        if reuse not in self._sessions:
            self._sessions[reuse] = plain_session(self._connect_timeout_s, reuse=reuse)
        return self._sessions[reuse]

    async def _while_alive(self, place: HybridConnection, work: Awaitable[T]) -> T:
        """A slow service is waited for, but not a namespace whose packets vanish."""
        working = asyncio.ensure_future(work)
        # The first probe fails just after the request's own connect timeout would. That error is
        # the more useful one, since it shows that nothing was sent.
        pause_s = self._connect_timeout_s / 4
        try:
            while not (await asyncio.wait([working], timeout=pause_s))[0]:
                if place not in self._probes or self._probes[place].done():
                    self._probes[place] = asyncio.create_task(self._answers(place))
                probe = self._probes[place]
                await asyncio.wait([working, probe], return_when=asyncio.FIRST_COMPLETED)
                if not working.done() and not probe.result():
                    raise TimeoutError
                pause_s = self._connect_timeout_s
            return working.result()
        finally:
            working.cancel()

    async def _answers(self, place: HybridConnection) -> bool:
        """Any status will do. No listener sees a request for this path."""
        try:
            async with asyncio.timeout(self._connect_timeout_s):
                url, tls = f"{place.origin}/$hc/", place.tls or True
                async with self._session(False).get(url, ssl=tls, allow_redirects=False):
                    return True
        except TimeoutError:
            return False
        except (aiohttp.ClientError, OSError):
            return True  # only silence counts: the request itself reports any other failure


def _relay_failure(response: aiohttp.ClientResponse) -> RelayError | None:
    """The relay adds Via to a listener's responses, and not to its own."""
    status, outcome = response.status, response.headers.get(protocol.OUTCOME_HEADER)
    if outcome is None and status not in protocol.RELAY_STATUSES:
        if status < 400 or "Via" in response.headers:
            return None
        outcome = protocol.NOT_DELIVERED if status in _NEVER_DELIVERED else protocol.UNKNOWN
    kind = NotDelivered if outcome == protocol.NOT_DELIVERED else OutcomeUnknown
    return kind(f"{status} {response.reason}", status)
