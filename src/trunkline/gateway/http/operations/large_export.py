"""One message with a large body, exported as it is read."""

import base64
import codecs
import json
from collections.abc import AsyncIterator
from contextlib import suppress

from trunkline.gateway.http.large_content import LargeContent
from trunkline.model.large_bodies import DamagedBody, LargeBodies
from trunkline.servicebus.message_lines import WHOLE


async def export(
    bodies: LargeBodies, head: bytes, key: str, record: dict[str, object], form: str
) -> AsyncIterator[bytes]:
    """Finds any damage before it yields. `record` is the message's line, without its body."""
    content = LargeContent(bodies, key)
    await content.survey()
    if form == "amqp":
        pieces = _joined(head, bodies.read(key))
    elif form == "body":
        pieces = content.pieces()
    else:
        is_text = content.is_utf8 and content.kind != "binary"
        end = '"}\n'
        if (
            WHOLE in record
            or content.kind == "encoded"
            or content.sections > 1
            or content.has_footer
            or (content.kind == "text" and not is_text)
        ):
            field, text = f'"{WHOLE}": "', _base64(_joined(head, bodies.read(key)))
        elif is_text:
            field = '"body": "' if content.kind == "data" else '"body_value": "'
            text = _escaped(content.pieces())
        elif content.kind == "data":
            field, text = '"body_base64": "', _base64(content.pieces())
        else:
            field, text, end = '"body_value": {"base64": "', _base64(content.pieces()), '"}}\n'
        pieces = _joined(_opened(record, field), text, end.encode())
    async for piece in pieces:
        yield piece


async def remains(
    bodies: LargeBodies, head: bytes, key: str, record: dict[str, object], form: str
) -> AsyncIterator[bytes]:
    """Like `export`, but a damaged body gives what is left of its encoding."""
    try:
        await bodies.measure(key)
    except DamagedBody:
        pieces = _joined(b"" if form == "body" else head, _unchecked(bodies, key))
        if form == "json":
            pieces = _joined(_opened(record, f'"{WHOLE}": "'), _base64(pieces), b'"}\n')
    else:
        pieces = export(bodies, head, key, record, form)
    async for piece in pieces:
        yield piece


def _opened(record: dict[str, object], last_field: str) -> bytes:
    others = {name: value for name, value in record.items() if name != WHOLE}
    return f"{json.dumps(others)[:-1]}, {last_field}".encode()


async def _unchecked(bodies: LargeBodies, key: str) -> AsyncIterator[bytes]:
    with suppress(DamagedBody):
        async for piece in bodies.read(key):
            yield piece


async def _joined(
    first: bytes, pieces: AsyncIterator[bytes], last: bytes = b""
) -> AsyncIterator[bytes]:
    yield first
    async for piece in pieces:
        yield piece
    yield last


async def _escaped(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    decoder = codecs.getincrementaldecoder("utf-8")()
    async for piece in pieces:
        yield json.dumps(decoder.decode(piece))[1:-1].encode()


async def _base64(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    left = b""
    async for piece in pieces:
        data = left + piece
        whole = len(data) - len(data) % 3
        left = data[whole:]
        yield base64.b64encode(data[:whole])
    yield base64.b64encode(left)
