"""The asyncio adapter on real sockets."""

import asyncio
from contextlib import asynccontextmanager
from unittest.mock import Mock

from tests.amqp.peers import Recorder, attach_frame, flow_frame, parse_frames, raw_frame
from trunkline.amqp import errors, frames
from trunkline.amqp.limits import Limits
from trunkline.amqp.performatives import Open
from trunkline.amqp.protocol import AmqpProtocol
from trunkline.amqp.sasl import SaslServer

OPENING = frames.AMQP_HEADER + raw_frame(frames.OPEN, ["c"])
BEGIN = raw_frame(frames.BEGIN, [None, 0, 10**6, 1])


@asynccontextmanager
async def connected(handler, **limits):
    protocol = AmqpProtocol(handler, SaslServer(), Open("server"), Limits(**limits))
    loop = asyncio.get_running_loop()
    async with await loop.create_server(lambda: protocol, "127.0.0.1", 0) as server:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        try:
            async with asyncio.timeout(60):
                yield protocol, reader, writer
        finally:
            writer.close()
            protocol.abort()


async def test_a_silent_peer_gets_heartbeats_then_a_close_then_the_end_of_the_stream():
    async with connected(Recorder(), idle_timeout_s=0.5) as (protocol, reader, writer):
        writer.write(frames.AMQP_HEADER + raw_frame(frames.OPEN, ["c", None, None, None, 100]))
        received = parse_frames(await reader.read())
        await protocol.lost
    assert received[-1][1][0].value[0] == errors.RESOURCE_LIMIT_EXCEEDED
    assert {name for name, _, _ in received} == {"open", "empty", "close"}


async def test_a_sender_stops_for_a_peer_that_does_not_read_and_goes_on_when_it_does():
    class Flood(Recorder):
        sent = 0

        def on_sendable(self, link):
            while link.sendable:
                link.send([(b"", bytes(50_000))], settled=True)
                self.sent += 1

    handler = Flood()
    async with connected(handler) as (protocol, reader, writer):
        writer.write(OPENING + BEGIN + attach_frame(0, True) + flow_frame(0, 0, 2000))
        while not protocol.connection.output.paused:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)
        assert handler.sent < 1000
        received = 0
        while received < 2000 * 50_000:
            received += len(await reader.read(1 << 20))
        assert handler.sent == 2000


async def test_paused_reading_holds_input_back():
    handler = Recorder()
    async with connected(handler) as (protocol, reader, writer):
        writer.write(OPENING)
        await reader.readexactly(8)
        protocol.connection.pause_reading()
        writer.write(BEGIN + attach_frame(0, True))
        await asyncio.sleep(0.1)
        assert handler.links == []
        protocol.connection.resume_reading()
        writer.write_eof()
        await protocol.lost
    assert handler.end_conditions() == [errors.CONNECTION_FORCED]


async def test_a_turns_replies_share_one_write_unless_they_are_many():
    protocol = AmqpProtocol(Recorder(), SaslServer(), Open("server"), Limits())
    transport = Mock(**{"is_closing.return_value": False, "write.return_value": None})
    protocol.connection_made(transport)
    for data in OPENING, BEGIN, flow_frame(echo=True):
        protocol.data_received(data)
    await asyncio.sleep(0)
    assert transport.write.call_count == 1
    protocol.data_received(flow_frame(echo=True) * 10_000)
    assert transport.write.call_count == 2
    protocol.connection_lost(None)
