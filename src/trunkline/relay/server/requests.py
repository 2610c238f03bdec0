"""One relayed HTTP request."""

import asyncio
import re
from typing import Any

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from multidict import CIMultiDict

from trunkline.gateway.http.web import account_of
from trunkline.model.catalogue import Entity
from trunkline.relay import browsers, protocol
from trunkline.relay.protocol import (
    OUTCOME_HEADER,
    RELAY_STATUSES,
    RESPONSE_WAIT_S,
    ControlMessage,
    end_to_end,
)
from trunkline.relay.server.channel import Joined
from trunkline.relay.server.handshake import Denial, reason_phrase
from trunkline.relay.server.hub import Hub, Summons
from trunkline.relay.streaming import stream
from trunkline.relay.tasks import within
from trunkline.relay.websocket import BROKEN, WebSocket

# While a listener takes nothing we read nothing, and so would not notice that the sender has left.
STALL_S = 600


async def relay_request(
    hub: Hub, entity: Entity, request: web.Request, target: str, headers: dict[str, str]
) -> web.StreamResponse:
    length = request.content_length if request.body_exists else 0
    fields: dict[str, Any] = {
        "requestTarget": target,
        "method": request.method,
        "requestHeaders": headers,
        "body": length != 0,
    }
    if length:
        fields[protocol.LENGTH_FIELD] = length
    head = ControlMessage("request", fields)
    # The address is as long again as the target.
    head_bytes = len(head.text()) + len(target) + 1024
    small = (
        length is not None
        and head_bytes <= protocol.CONTROL_HEAD_BYTES_MAX
        and head_bytes + length <= protocol.CONTROL_BODY_BYTES_MAX
    )
    with hub.waiting(entity):
        message = (
            head._replace(body=await _read(request)) if small else ControlMessage("request", {})
        )
        answer = await hub.summon(entity, Summons(message, target, RESPONSE_WAIT_S))
    if isinstance(answer, ControlMessage):
        response = response_head(request, entity.path, answer.fields)
        return _whole(request, response, answer.body)
    with hub.holding(entity, answer.socket):
        account_of(request).sign_in()  # if it is anonymous, a listener has taken it on
        return await _converse(
            request, entity, answer.socket, None if small else _named(head, answer)
        )


def _named(head: ControlMessage, joined: Joined) -> ControlMessage:
    return head._replace(fields=joined.told | head.fields)


async def _read(request: web.Request) -> bytes:
    try:
        return await within(RESPONSE_WAIT_S, request.read())
    except TimeoutError:
        raise Denial(408, f"The body took over {RESPONSE_WAIT_S} seconds to arrive.") from None
    except ConnectionError:
        raise Denial(400, "The body was cut short.") from None


def _whole(request: web.Request, head: web.StreamResponse, body: bytes) -> web.StreamResponse:
    if request.method == "HEAD":
        return head
    return web.Response(status=head.status, reason=head.reason, headers=head.headers, body=body)


async def _converse(
    request: web.Request, entity: Entity, socket: WebSocket, unsent: ControlMessage | None
) -> web.StreamResponse:
    """The listener may answer before it has read the whole request."""
    upload = asyncio.create_task(_upload(request, socket, unsent))
    reading = asyncio.create_task(protocol.read_head(socket))
    try:
        await asyncio.wait([upload, reading], return_when=asyncio.FIRST_COMPLETED)
        try:
            head = await within(RESPONSE_WAIT_S, reading)
        except TimeoutError:
            late = f"The listener did not answer within {RESPONSE_WAIT_S} seconds."
            raise Denial(504, late, may_have_run=True) from None
        except ConnectionError as error:
            raise Denial(502, f"The listener did not answer. {error}", may_have_run=True) from None
        response = response_head(request, entity.path, head.fields)
        if head.fields.get("body"):
            response = await stream(request, response, protocol.read_body(socket))
        else:
            response = _whole(request, response, b"")
        socket.end()
        return response
    finally:
        upload.cancel()
        reading.cancel()


async def _upload(request: web.Request, socket: WebSocket, head: ControlMessage | None) -> None:
    if head is None:
        return
    try:
        await socket.send(head.text())
        if head.fields["body"]:
            while chunk := await within(RESPONSE_WAIT_S, request.content.readany()):
                await within(STALL_S, socket.send(chunk, last=False))
            await socket.send(b"")
    except (OSError, HttpProcessingError, web.RequestPayloadError):
        if socket.can_send:
            socket.end(BROKEN, "The request's body was cut short.")


_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_VALUE = re.compile(r"[^\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]*")
_STATUS = re.compile(r"[2-9][0-9][0-9]")


def response_head(request: web.Request, name: str, fields: dict[str, Any]) -> web.StreamResponse:
    """A listener's response, made fit to serve from the origin that the web console has too."""
    if not _STATUS.fullmatch(str(fields.get("statusCode"))):
        raise _invalid("its status is not a number from 200 to 999")
    status = int(fields["statusCode"])
    reason = reason_phrase(str(fields.get("statusDescription") or "")) or None
    if status in RELAY_STATUSES:
        status, reason = 500, None
    given = _headers(fields.get("responseHeaders") or {})
    # A browser compares paths by letter case, so cookies go under the name as it was written.
    prefix = "/".join(request.rel_url.raw_path.split("/")[: name.count("/") + 2])
    headers = browsers.confined(end_to_end(given), prefix)
    headers.popall(OUTCOME_HEADER, None)
    headers.add("Via", f"1.1 {reason_phrase(request.host)}")
    if request.method == "HEAD" and re.fullmatch("[0-9]{1,18}", given.get("Content-Length", "")):
        headers["Content-Length"] = given["Content-Length"]
    return web.StreamResponse(status=status, reason=reason, headers=headers)


def _headers(given: object) -> CIMultiDict[str]:
    if not isinstance(given, dict):
        raise _invalid("its headers are not an object")
    headers: CIMultiDict[str] = CIMultiDict()
    for name, values in given.items():
        for value in map(str, values if isinstance(values, list) else [values]):
            if not (_NAME.fullmatch(name) and _VALUE.fullmatch(value)):
                raise _invalid("a header has a character that HTTP does not allow")
            headers.add(name, value)
    return headers


def _invalid(reason: str) -> Denial:
    return Denial(502, f"The listener's response is not valid: {reason}.", may_have_run=True)
