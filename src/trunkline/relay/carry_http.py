"""An HTTP service carried over relayed requests."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from ipaddress import ip_address

import aiohttp
from aiohttp import web
from yarl import URL

from trunkline.relay import browsers, protocol
from trunkline.relay.caller import Caller
from trunkline.relay.dialling import CONNECT_TIMEOUT_S, why_unreachable
from trunkline.relay.errors import NotDelivered, RelayError
from trunkline.relay.exchange import Request, RequestHandler, Response
from trunkline.relay.http_client import plain_session
from trunkline.relay.streaming import stream

_WHOLE_BYTES_MAX = 1024 * 1024  # a longer body is streamed

_log = logging.getLogger(__name__)


@asynccontextmanager
async def to_service(base_url: str) -> AsyncIterator[RequestHandler]:
    """A listener's handler that passes each request on, to a path under `base_url`."""
    base = str(URL(base_url)).rstrip("/")

    async def handle(request: Request) -> Response:
        if protocol.climbs(request.path):
            return Response(400, "A relayed path may not contain '..'.")
        headers = protocol.end_to_end(request.headers)
        if request.length:
            headers["Content-Length"] = str(request.length)
        try:
            response = await session.request(
                request.method,
                URL(base + request.path, encoded=True),
                headers=headers,
                data=None if request.length == 0 else request.body,
                allow_redirects=False,
            )
            return await _passed_on(request, response)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            _log.warning("relay.service_unreachable", extra={"reason": why_unreachable(error)})
            return Response(503, "The service behind the listener cannot be reached.")
        except (aiohttp.ClientError, OSError):
            return Response(500, "The service behind the listener did not answer.")

    # A connection that the service has just closed would fail a request that cannot be repeated.
    async with plain_session(CONNECT_TIMEOUT_S, reuse=False) as session:
        yield handle


async def _passed_on(request: Request, response: aiohttp.ClientResponse) -> Response:
    headers, length = protocol.end_to_end(response.headers), response.content_length
    if request.method == "HEAD" and length is not None:
        headers["Content-Length"] = str(length)
    whole = response.content.at_eof() or (length is not None and length <= _WHOLE_BYTES_MAX)
    body = await response.read() if whole else _Download(response)
    return Response(response.status, body, headers, response.reason or "")


class _Download:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._response.content.iter_any():
                yield chunk
        except (aiohttp.ClientError, TimeoutError):
            raise ConnectionResetError("The service's response was cut short.") from None

    async def aclose(self) -> None:
        self._response.close()


@asynccontextmanager
async def local_port(caller: Caller, listening: socket.socket, name: str) -> AsyncIterator[None]:
    """Serves the service on `listening`. Each request fails over by itself."""
    private = ip_address(listening.getsockname()[0]).is_loopback

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        # This port adds a token. A web page must not reach it by pointing its own name here.
        if private and not _is_local_name(request.host):
            return web.Response(status=403, text="Call this port as localhost, or by its address.")
        if protocol.climbs(request.rel_url.raw_path):
            return web.Response(status=400, text="A relayed path may not contain '..'.")
        try:
            return await _call(caller, request, f"/{name.strip('/')}")
        except RelayError as error:
            _log.warning("relay.not_answered", extra={"reason": str(error)})
            status = 503 if isinstance(error, NotDelivered) else 502
            return web.Response(status=status, text=f"{error}\n")

    server = web.Server(handle, access_log=None, auto_decompress=False, handler_cancellation=True)
    runner = web.ServerRunner(server, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listening).start()
        yield
    finally:
        await runner.cleanup()


async def _call(caller: Caller, request: web.BaseRequest, prefix: str) -> web.StreamResponse:
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    headers = protocol.end_to_end(request.headers)
    if request.content_length is not None:
        headers["Content-Length"] = str(request.content_length)
    body = request.content.iter_any() if request.body_exists else None
    path = request.rel_url.raw_path_qs
    async with caller.stream(request.method, path, headers=headers, body=body) as answer:
        headers = browsers.released(protocol.end_to_end(answer.headers), prefix)
        if answer.content_length is not None:
            headers["Content-Length"] = str(answer.content_length)
        response = web.StreamResponse(status=answer.status, reason=answer.reason, headers=headers)
        return await stream(request, response, aiter(answer.content.iter_any()))


def _is_local_name(host: str) -> bool:
    try:
        name = (URL(f"//{host}").host or "").lower()
        return name.rpartition(".")[2] == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False
