"""All that a client writes to a server's connection, from the first byte."""

import logging
import struct
import zlib
from collections import Counter
from random import Random

from tests.amqp import peers
from tests.amqp.peers import Recorder, Sink, attach_frame, encode_control, raw_frame, transfer_frame
from tests.fuzz.amqp_values import mutate_values
from tests.fuzz.mutation import mutate_list
from trunkline.amqp import frames, states
from trunkline.amqp.connection import Connection
from trunkline.amqp.decoder import decode
from trunkline.amqp.encoder import encode
from trunkline.amqp.errors import NOT_FOUND, AmqpError
from trunkline.amqp.limits import Limits
from trunkline.amqp.performatives import Attach, Open, encode_detach, encode_ending
from trunkline.amqp.sasl import SaslServer
from trunkline.amqp.termini import Coordinator, Source, Target
from trunkline.amqp.types import Described, Symbol

WORDS = [*frames.CODES_BY_NAME, "amqp:accepted:list", "amqp:source:list", "PLAIN", "ours", "q"]
# Small enough for a short input to reach each.
LIMITS = Limits(
    sessions_max=3,
    links_max=6,
    message_bytes_max=4096,
    partial_bytes_max=2048,
    unsettled_max=20,
    credit_overdraft_max=2,
    output_bytes_high=2048,
    unread_bytes_max=4096,
)

_ERROR = AmqpError("amqp:not-allowed", "No.", {"why": "because"})
_STATES = [
    states.ACCEPTED,
    states.RELEASED,
    states.Rejected(_ERROR),
    states.Modified(True, False, {"a": 1}),
    states.Received(0, 1),
    states.Transactional(b"txn", states.Declared(b"txn")),
]


def seeds():
    def sasl(code, *fields):
        return frames.frame(frames.SASL_FRAME, 0, encode(Described(code, list(fields))))

    secret = b"\0user\0password"
    logins = [
        b"",
        frames.SASL_HEADER + sasl(0x41, Symbol("ANONYMOUS")),
        frames.SASL_HEADER + sasl(0x41, Symbol("PLAIN"), secret, "host"),
        frames.SASL_HEADER + sasl(0x41, Symbol("PLAIN")) + sasl(0x43, secret),
    ]
    for login, size in zip(logins, [512, 65536, 1024, 65536], strict=True):
        opening = Open("client", "host", size, 7, 1000, ["a"], ["b"], {"product": "p"}).encode()
        begin = raw_frame(frames.BEGIN, [None, 0, 5, 100])
        for script in (_sending(), _receiving(), _answering()):
            yield b"".join([login, frames.AMQP_HEADER, _framed(opening), begin, *script])


def mutate(data, random):
    def change(frame):
        body = mutate_values(frame[8:], WORDS, random)
        return (8 + len(body)).to_bytes(4) + frame[4:8] + body

    pieces = _split(data)
    # Mostly spare the handshake, without which nothing after it is read.
    spared = random.choice([0, len(pieces) // 3, len(pieces) // 2])
    return b"".join(pieces[:spared] + mutate_list(pieces[spared:], change, random))


def check(data):
    random = Random(zlib.crc32(data))
    whole = _serve(Recorder(), [data], None)
    split = _serve(Recorder(), _reads(data, random), None)
    assert whole == split, "The outcome depends on how the bytes were split."
    _serve(_Busy(random), _reads(data, random), random)


class _Busy(Recorder):
    """Answers in each way that the engine offers, and sends the peer's own values back to it."""

    def __init__(self, random):
        super().__init__(credit=random.choice([2, 1000]))
        self.random = random

    def on_open(self, connection):
        if self.random.random() < 0.5:
            session = connection.begin()
            ours = Attach("ours", Source("q"), Target("q"))
            for link in (session.attach_sender(ours), session.attach_receiver(ours)):
                if not link.ended:
                    link.handler = self
                    self.links.append(link)

    def on_attach(self, link):
        if self.random.random() < 0.05:
            raise AmqpError(NOT_FOUND, f"There is no {link.address}.")
        super().on_attach(link)
        if link.is_receiver and self.random.random() < 0.5:
            link.stream_above(100, Sink)

    def on_transfers(self, link, transfers):
        answer = self.random.choice([link.settle, link.propose])
        answer([each.id for each in transfers], transfers[0].state or states.ACCEPTED)
        link.grant(self.credit, drain=self.random.random() < 0.3)

    def on_sendable(self, link):
        sizes = self.random.choices([0, 10, 1500], k=min(link.sendable, 4))
        link.send([(b"tag", bytes(size)) for size in sizes], self.random.random() < 0.2)
        link.drained()

    def on_dispositions(self, link, deliveries, state, settled):
        if not settled and self.random.random() < 0.7:
            link.settle(deliveries, state)
        elif not settled:
            link.reopen(deliveries)
            self.random.choice([link.report, link.settle_reopened])(deliveries, state)


class _Complaints(logging.Handler):
    """The engine survives an exception of its own by logging it, and here that is a failure."""

    def __init__(self):
        super().__init__()
        self.errors = []

    def emit(self, record):
        self.errors.append(record.exc_info[1])


def _serve(handler, reads, random):
    """With `random`, time passes and the peer stops reading now and then."""
    sasl = SaslServer(["ANONYMOUS", "PLAIN"], lambda login: login.password in ("", "password"))
    server = Connection(handler, sasl, Open("server"), LIMITS, 0)
    log, complaints = logging.getLogger("trunkline.amqp"), _Complaints()
    log.addHandler(complaints)
    written, now = [], 0
    try:
        for read in reads:
            server.receive(read, now)
            if random:
                now += random.choice([0, 0, 0.6])
                server.tick(now)
                server.pause_writing(now) if random.random() < 0.2 else server.resume_writing()
            written.append(server.take_output(now))
        server.transport_lost()
    finally:
        log.removeHandler(complaints)
    if complaints.errors:
        raise complaints.errors[0]

    for frame in _split(b"".join(written)):
        if not frame.startswith(b"AMQP"):
            assert int.from_bytes(frame[:4]) == len(frame) <= server.output.frame_bytes_max
            if frame != frames.EMPTY_FRAME:
                decode(frame, 11)  # past the descriptor, as the engine counts nesting
    assert len(handler.named("close")) == 1
    assert Counter(link for link, _ in handler.named("end")) == Counter(handler.links)
    assert server.link_count == server.partial_bytes == server.unsettled_count == 0
    # Transfers are batched by link, so only the order within a link is promised.
    payloads = {link: [] for link in handler.links}
    for link, transfers in handler.named("transfers"):
        payloads[link] += [transfer.payload for transfer in transfers]
    return list(payloads.values()), server.error and server.error.condition


def _reads(data, random):
    longest = max(random.choice([8, 60, 60, 300]), len(data) // 50)
    offset = 0
    while offset < len(data):
        size = random.randint(1, longest)
        yield data[offset : offset + size]
        offset += size


def _split(data):
    pieces, offset = [], 0
    while offset + 8 <= len(data):
        is_header = data.startswith(b"AMQP", offset)
        size = 8 if is_header else max(8, struct.unpack_from(">I", data, offset)[0])
        pieces.append(data[offset : offset + size])
        offset += size
    return [*pieces, data[offset:]] if offset < len(data) else pieces


def _framed(body, channel=0):
    return frames.frame(frames.AMQP_FRAME, channel, body)


def _sending():
    yield attach_frame(0, False)
    yield _framed(Attach("txn", Source(), Coordinator(["amqp:local"]), handle=1).encode())
    yield transfer_frame(0, 0)
    yield transfer_frame(0, 1, b"a" * 150, more=True)
    yield transfer_frame(1, 2, encode_control(states.Declare()))
    yield transfer_frame(0, None, b"b")
    yield transfer_frame(0, 3, more=True)
    yield transfer_frame(0, 3, aborted=True)
    yield raw_frame(frames.TRANSFER, [0, 4, b"t", 0, True, False, None, Described(0x34, [b"txn"])])
    yield peers.flow_frame(0, 1000, 0, echo=True)
    yield from frames.disposition_frames(0, False, [0, 1, 2], True, b"\x40")
    yield frames.EMPTY_FRAME
    yield _framed(encode_detach(0, True, _ERROR))
    yield _framed(encode_ending(frames.CLOSE, _ERROR))


def _receiving():
    source = Source("q", 1, "never", 5, False, {"a": 1}, ["c"], "move", {}, _STATES[3], ["o"])
    source.filter = {"com.microsoft:session-filter": Described(0x137000000C, "s")}
    yield _framed(Attach("in", source, Target("t"), 0, 1, is_receiver=True).encode())
    yield attach_frame(1, True)
    for number, state in enumerate(_STATES):
        yield peers.flow_frame(number % 2, number, 9, number, 4 * number, number == 4, number == 3)
        ids = [2 * number, 2 * number + 1]
        yield from frames.disposition_frames(0, True, ids, number > 3, states.encode_state(state))
    yield _framed(encode_detach(1, False, None))
    yield _framed(encode_ending(frames.END, _ERROR))


def _answering():
    """The peer's side of a second session, and of the links that `_Busy` may ask for."""
    yield raw_frame(Symbol("amqp:begin:list"), [None, 2**32 - 1, 100, 100, 3], channel=1)
    yield attach_frame(0, False, channel=1, initial_count=2**32 - 1)
    yield raw_frame(frames.TRANSFER, [0, 2**32 - 1, b"t"], b"x", channel=1)
    yield raw_frame(frames.BEGIN, [0, 0, 100, 100], channel=2)
    for handle in (0, 1):
        answer = Attach("ours", Source("q"), Target("q"), handle=handle, is_receiver=not handle)
        yield _framed(answer.encode(), 2)
    yield raw_frame(frames.FLOW, [0, 100, 0, 100, 0, 0, 10], channel=2)
    yield raw_frame(frames.TRANSFER, [1, 0, b"t"], b"x", channel=2)
