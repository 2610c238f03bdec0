"""What the administration API's handlers share: bounded bodies, and errors as Azure words them."""

import asyncio

from aiohttp import web
from aiohttp.typedefs import Handler

from trunkline.servicebus import atom
from trunkline.servicebus.errors import BusError, Fault

BODY_BYTES_MAX = 256 * 1024
BODY_WAIT_S = 30


def xml_errors(handler: Handler) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            return await handler(request)
        except BusError as error:
            status = error.fault.status
            document = atom.error_document(status, error.description)
            return web.Response(status=status, text=document, content_type="application/xml")

    return handle


async def read_body(request: web.Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_WAIT_S):
            async for chunk in request.content.iter_any():
                body += chunk
                if len(body) > BODY_BYTES_MAX:
                    raise BusError(
                        Fault.ARGUMENT, f"The body is larger than {BODY_BYTES_MAX} bytes."
                    )
    except TimeoutError:
        raise BusError(Fault.TIMEOUT, f"The body took over {BODY_WAIT_S} s to arrive.") from None
    return bytes(body)
