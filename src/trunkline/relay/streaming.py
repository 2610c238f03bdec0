"""Passing a body of any size on to an HTTP client."""

from collections.abc import AsyncIterator

import aiohttp
from aiohttp import web

from trunkline.relay.protocol import RESPONSE_WAIT_S
from trunkline.relay.tasks import within


async def stream(
    request: web.BaseRequest, response: web.StreamResponse, body: AsyncIterator[bytes]
) -> web.StreamResponse:
    try:
        await response.prepare(request)
        if request.method == "HEAD" or response.status in (204, 304):
            return response
        while chunk := await within(RESPONSE_WAIT_S, anext(body, b"")):
            await response.write(chunk)
    except (OSError, aiohttp.ClientError):
        # Without its last chunk, the client knows that the body is incomplete.
        if request.transport is not None:
            request.transport.abort()
    return response
