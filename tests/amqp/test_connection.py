import random

import pytest

from tests.amqp.peers import (
    Pair,
    Scripted,
    attach_frame,
    condition,
    disposition_frame,
    flow_frame,
    names,
    new_server,
    parse_frames,
    raw_frame,
    transfer_frame,
)
from trunkline.amqp import errors, frames
from trunkline.amqp.encoder import encode
from trunkline.amqp.errors import AmqpError
from trunkline.amqp.sasl import PLAIN, Login, SaslServer
from trunkline.amqp.states import ACCEPTED
from trunkline.amqp.types import Described, Symbol, UShort

LOGIN = Login(PLAIN, "name", "sécret")


def guarded_server():
    return new_server(SaslServer([PLAIN], lambda login: login == LOGIN))


def sasl_frame(code, *fields):
    return frames.frame(frames.SASL_FRAME, 0, encode(Described(code, list(fields))))


@pytest.mark.parametrize("read_size", [1, 2, 7, 8, 9, 500, 1 << 30])
def test_a_whole_conversation_however_it_is_split(read_size):
    pair = Pair(guarded_server(), LOGIN, read_size, frame_bytes_max=512)
    sender, receiver = pair.sender()
    payloads = [b"", b"small", bytes(range(256)) * 8]
    sender.send([(bytes([n]), payload) for n, payload in enumerate(payloads)])
    pair.pump()
    assert pair.server.handler.payloads() == payloads
    receiver.settle([0, 1, 2], ACCEPTED)
    pair.pump()
    [(_, deliveries, state, settled)] = pair.client.handler.named("dispositions")
    assert ([d.tag for d in deliveries], state, settled) == ([b"\0", b"\1", b"\2"], ACCEPTED, True)
    pair.client.close()
    pair.pump()
    assert pair.server.handler.events[-2:] == [("end", receiver, None), ("close", None)]
    assert pair.server.finished


@pytest.mark.parametrize("login", [Login(PLAIN, "name", "wrong"), Login()])
def test_a_wrong_login_is_refused(login):
    pair = Pair(guarded_server(), login)
    assert pair.client.error.condition == errors.UNAUTHORIZED_ACCESS
    assert not pair.server.handler.named("open")


def test_sasl_cannot_be_skipped_where_it_is_required():
    server = guarded_server()
    server.receive(frames.AMQP_HEADER + raw_frame(frames.OPEN, ["c"]), 0)
    assert server.take_output(0) == frames.SASL_HEADER
    assert server.closed


def test_a_mechanism_that_was_not_offered_is_refused():
    server = new_server(SaslServer([PLAIN], lambda login: True))
    server.receive(frames.SASL_HEADER + sasl_frame(0x41, Symbol("ANONYMOUS")), 0)
    assert server.error.condition == errors.UNAUTHORIZED_ACCESS


def test_plain_by_challenge_and_our_header_waits_for_the_clients():
    server = guarded_server()
    server.receive(frames.SASL_HEADER + sasl_frame(0x41, Symbol(PLAIN)), 0)
    assert parse_frames(server.take_output(0))[-1][1] == [b""]
    server.receive(sasl_frame(0x43, "\0name\0sécret".encode()), 0)
    outcome = server.take_output(0)
    assert parse_frames(outcome)[0][1][0] == 0
    assert b"AMQP" not in outcome
    server.receive(frames.AMQP_HEADER, 0)
    assert server.take_output(0) == frames.AMQP_HEADER


def test_symbolic_descriptors_and_extended_headers():
    script = Scripted()
    script.server_receiver()
    body = transfer_frame(0, 0, b"payload")[11:]
    body = b"skip\x00" + encode(Symbol("amqp:transfer:list")) + body
    script.send((8 + len(body)).to_bytes(4) + b"\x03\x00\x00\x00" + body)
    assert script.handler.payloads() == [b"payload"]


def test_frame_size_limit():
    script = Scripted(frame_bytes_max=1000)
    script.server_receiver()
    room = 1000 - len(transfer_frame(0, 0, b""))
    assert script.send(transfer_frame(0, 0, bytes(room))) == []
    # The header alone is enough: the rest is never buffered.
    reply = script.send(transfer_frame(0, 0, bytes(room + 1))[:8])
    assert condition(reply, "close") == errors.FRAMING_ERROR


def test_frames_are_small_until_the_connection_is_open():
    server = new_server(opening_frame_bytes_max=600)
    server.receive(frames.AMQP_HEADER + raw_frame(frames.OPEN, ["c" * 600]), 0)
    reply = parse_frames(server.take_output(0))
    assert names(reply) == ["open", "close"]
    assert condition(reply, "close") == errors.FRAMING_ERROR


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"\x00\x00\x00\x04\x02\x00\x00\x00", errors.FRAMING_ERROR),
        (b"\x00\x00\x00\x08\x01\x00\x00\x00", errors.FRAMING_ERROR),
        (b"\x00\x00\x00\x08\x02\x01\x00\x00", errors.FRAMING_ERROR),
        (frames.frame(0, 0, bytes(5000)), errors.DECODE_ERROR),
        (raw_frame(0x19, []), errors.DECODE_ERROR),
        (raw_frame(frames.ATTACH, [1]), errors.DECODE_ERROR),
        (raw_frame(frames.FLOW, ["a"]), errors.DECODE_ERROR),
        (disposition_frame(5, 3), errors.DECODE_ERROR),
        (raw_frame(frames.OPEN, ["again"]), errors.ILLEGAL_STATE),
        (raw_frame(frames.BEGIN, [None, 0, 1, 1]), errors.ILLEGAL_STATE),
        (raw_frame(frames.BEGIN, [UShort(0), 0, 1, 1], channel=1), errors.ILLEGAL_STATE),
        (attach_frame(0, True, channel=9), errors.ILLEGAL_STATE),
        (attach_frame(0, True) * 2, errors.HANDLE_IN_USE),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_protocol_errors_close_with_their_condition(data, expected):
    script = Scripted()
    assert condition(script.send(data), "close") == expected
    assert len(script.handler.named("close")) == 1


def test_the_python_sdks_stray_frames_are_tolerated():
    script = Scripted()
    receiver = script.server_receiver()
    assert script.send(flow_frame(0, 77, 300), flow_frame(5, 0, 1)) == []
    assert receiver.credit == 1000
    reply = script.send(raw_frame(frames.END, []), raw_frame(frames.DETACH, [0, True]))
    assert names(reply) == ["end"]


def test_a_transfer_on_no_link_ends_only_its_session():
    script = Scripted()
    assert condition(script.send(transfer_frame(3, 0)), "end") == errors.UNATTACHED_HANDLE
    assert not script.server.closed


def test_session_limit():
    script = Scripted(sessions_max=2)
    assert names(script.send(raw_frame(frames.BEGIN, [None, 0, 1, 1], channel=1))) == ["begin"]
    reply = script.send(raw_frame(frames.BEGIN, [None, 0, 1, 1], channel=2))
    assert condition(reply, "close") == errors.RESOURCE_LIMIT_EXCEEDED


def test_link_limit():
    script = Scripted(links_max=2)
    assert names(script.send(attach_frame(0, True), attach_frame(1, True))) == ["attach"] * 2
    assert condition(script.send(attach_frame(2, True)), "detach") == errors.RESOURCE_LIMIT_EXCEEDED
    script.send(raw_frame(frames.DETACH, [2, True]), raw_frame(frames.DETACH, [1, True]))
    assert names(script.send(attach_frame(1, True))) == ["attach"]
    reply = script.send(*[attach_frame(handle, True) for handle in range(2, 5)])
    assert condition(reply, "close") == errors.RESOURCE_LIMIT_EXCEEDED


def test_a_peer_that_never_opens_is_closed_however_much_it_talks():
    server = new_server(open_timeout_s=20)
    server.receive(frames.SASL_HEADER + frames.frame(frames.SASL_FRAME, 0, b""), 19)
    server.tick(19.9)
    assert (server.closed, server.deadline()) == (False, 20)
    server.tick(20)
    assert server.error.condition == errors.RESOURCE_LIMIT_EXCEEDED
    server.take_output(20)
    server.tick(server.deadline())
    assert server.finished


def test_a_silent_peer_is_closed():
    script = Scripted(idle_timeout_s=30)
    script.send(frames.EMPTY_FRAME, now=20)
    script.server.tick(49)
    assert (script.server.closed, script.server.deadline()) == (False, 50)
    script.server.tick(50)
    assert condition(script.output(), "close") == errors.RESOURCE_LIMIT_EXCEEDED


def test_a_peer_is_not_silent_while_we_do_not_listen():
    script = Scripted(idle_timeout_s=30)
    script.server.pause_reading()
    script.server.tick(100)
    script.server.resume_reading()
    script.server.tick(101)
    assert not script.server.closed


def test_heartbeats_fill_silence_only():
    script = Scripted(idle_ms=60_000)
    assert script.server.deadline() == 30
    script.send(flow_frame(echo=True), now=10)
    script.server.tick(30)
    assert script.output(30) == []
    script.server.tick(40)
    assert names(script.output(40)) == ["empty"]


def test_a_peer_that_talks_and_never_reads_is_closed():
    script = Scripted(idle_timeout_s=30)
    script.server.pause_writing(5)
    script.send(frames.EMPTY_FRAME, now=34)
    script.server.tick(35)
    assert "read nothing" in script.server.error.description


def test_replies_do_not_pile_up_for_a_peer_that_never_reads():
    script = Scripted(unread_bytes_max=1000)
    script.server.pause_writing(0)
    reply = script.send(flow_frame(echo=True) * 10_000)
    assert len(reply) < 50
    assert condition(reply, "close") == errors.RESOURCE_LIMIT_EXCEEDED


def test_a_failing_handler_closes_the_connection_and_every_link_hears(caplog):
    def fail(*arguments):
        raise ZeroDivisionError

    script = Scripted()
    script.server_receiver(0).handler = type("", (), {"on_transfers": fail, "on_link_end": fail})()
    other = script.server_receiver(1)
    assert condition(script.send(transfer_frame(0, 0)), "close") == errors.INTERNAL_ERROR
    assert [link for link, _ in script.handler.named("end")] == [other]
    assert "ZeroDivisionError" in caplog.text


def test_a_long_description_still_fits_the_smallest_frame():
    script = Scripted(frame_max=512)
    script.server.close(AmqpError(errors.NOT_ALLOWED, "\N{GRINNING FACE}\ud800" * 5000))
    assert len(script.server.take_output(0)) <= 512


@pytest.mark.parametrize("seed", range(10))
def test_damaged_traffic_never_causes_an_internal_error(seed):
    generator = random.Random(seed)
    traffic = b"".join(
        [
            attach_frame(1, False),
            transfer_frame(1, 0, more=True),
            transfer_frame(1, None),
            flow_frame(0, 0, 5, drain=True, echo=True),
            disposition_frame(0, 1, False, 0x27),
            raw_frame(frames.DETACH, [1, True, Described(0x1D, [Symbol("a"), "b", {}])]),
            raw_frame(frames.END, []),
            raw_frame(frames.BEGIN, [None, 0, 1, 1]),
            raw_frame(frames.CLOSE, []),
        ]
    )
    for _ in range(150):
        damaged = bytearray(traffic)
        for _ in range(generator.randint(1, 3)):
            damaged[generator.randrange(len(damaged))] = generator.randrange(256)
        script = Scripted()
        script.server_sender().send([(b"a", b"1"), (b"b", b"2")])
        script.send(bytes(damaged))
        script.server.transport_lost()
        assert getattr(script.server.error, "condition", None) != errors.INTERNAL_ERROR
        assert len(script.handler.named("end")) == len(script.handler.links)
        server = script.server
        assert (server.partial_bytes, server.link_count, server.unsettled_count) == (0, 0, 0)
