"""The HTTP side of the listener: health probes, the plain-text rule, and then the routes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Handler

from trunkline.gateway.listener import PlainTextRule, ProtocolFactory, may_speak
from trunkline.gateway.plain_text import REFUSAL
from trunkline.servicebus.atom import error_document
from trunkline.servicebus.errors import BusError, Fault

BODY_BYTES_MAX = 2 * 1024 * 1024  # a route may set a lower limit of its own
BODY_WAIT_S = 30
HEADER_BYTES_MAX = 33 * 1024  # a message property travels as a header, and may have 32 KB
IDLE_S = 75  # for a whole request head to arrive; above the usual 60 s of load balancers
_STOP_WAIT_S = 1


def build_app(
    routes: Iterable[web.AbstractRouteDef],
    plain_text_from: PlainTextRule,
    trouble: Callable[[], str | None] = lambda: None,
) -> web.Application:
    """`trouble` says why the server is not ready for traffic, or None if it is."""

    @web.middleware
    async def front(request: web.Request, handler: Handler) -> web.StreamResponse:
        # A queue may be named "health". Requests for it carry an API version; probes do not.
        if request.method in ("GET", "HEAD") and "api-version" not in request.query:
            if request.path == "/health":
                return _health(trouble())
            if request.path == "/health/live":
                return _health(None)
        if request.transport is None or not may_speak(request.transport, plain_text_from):
            return error_response(403, REFUSAL)
        try:
            return await handler(request)
        except BusError as error:
            return error_response(error.fault.status, error.description)

    app = web.Application(middlewares=[front], client_max_size=BODY_BYTES_MAX)
    app.add_routes(routes)
    return app


@asynccontextmanager
async def serving(app: web.Application, idle_s: float = IDLE_S) -> AsyncIterator[ProtocolFactory]:
    """Yields what makes the protocol of one HTTP connection."""
    runner = web.AppRunner(
        app,
        access_log=None,  # URLs may carry tokens
        logger=_log,
        handler_cancellation=True,  # a receive whose client has gone must take no message
        keepalive_timeout=idle_s,
        shutdown_timeout=_STOP_WAIT_S,
        max_field_size=HEADER_BYTES_MAX,
        auto_decompress=False,  # a message's body is its bytes
    )
    await runner.setup()
    try:
        if runner.server is None:
            raise RuntimeError("aiohttp made no server.")
        yield runner.server
    finally:
        await runner.cleanup()


async def read_body(
    request: web.Request,
    bytes_max: int = BODY_BYTES_MAX,
    wait_s: float = BODY_WAIT_S,
    too_large: Fault = Fault.TOO_LARGE,
) -> bytes:
    try:
        async with asyncio.timeout(wait_s):
            return await request.clone(client_max_size=bytes_max).read()
    except web.HTTPRequestEntityTooLarge:
        raise BusError(too_large, f"The body is larger than {bytes_max} bytes.") from None
    except TimeoutError:
        raise BusError(Fault.TIMEOUT, f"The body took over {wait_s} s to arrive.") from None


def _health(trouble: str | None) -> web.Response:
    # The words of Microsoft's emulator, which scripts compare.
    if trouble is None:
        return web.json_response({"status": "healthy", "message": "Service is healthy."})
    return web.json_response({"status": "unhealthy", "message": trouble}, status=503)


def error_response(status: int, detail: str) -> web.Response:
    text = error_document(status, detail)
    return web.Response(status=status, text=text, content_type="application/xml")


def _is_our_fault(record: logging.LogRecord) -> bool:
    # aiohttp's report of a malformed request quotes it, token and all. The client got a 400.
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


_log = logging.getLogger(__name__)
_log.addFilter(_is_our_fault)
