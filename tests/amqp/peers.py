"""Connections that talk in memory: two of ours, or one of ours and hand-made frames."""

import struct

from trunkline.amqp import frames
from trunkline.amqp.connection import Connection
from trunkline.amqp.decoder import decode
from trunkline.amqp.encoder import encode, encode_composite
from trunkline.amqp.limits import Limits
from trunkline.amqp.performatives import Attach, Open
from trunkline.amqp.sasl import Login, SaslClient, SaslServer
from trunkline.amqp.states import Declare
from trunkline.amqp.termini import Source, Target
from trunkline.amqp.types import Described, UInt

NAMES = {code: name.split(":")[1] for name, code in frames.CODES_BY_NAME.items()}


class Sink:
    def __init__(self, transfer):
        self.transfer, self.chunks, self.ends = transfer, [], []

    def write(self, chunk):
        self.chunks.append(chunk)

    def finish(self):
        self.ends.append("finished")

    def abort(self):
        self.ends.append("aborted")


class Recorder:
    """Handles a connection and all its links, and writes down what it is told."""

    def __init__(self, accept=True, credit=1000):
        self.accept, self.credit = accept, credit
        self.events = []
        self.links = []

    def named(self, name):
        return [event[1:] for event in self.events if event[0] == name]

    def payloads(self):
        return [transfer.payload for _, batch in self.named("transfers") for transfer in batch]

    def end_conditions(self):
        return [error and error.condition for _, error in self.named("end")]

    def on_open(self, connection):
        self.events.append(("open",))

    def on_close(self, error):
        self.events.append(("close", error))

    def on_attach(self, link):
        link.handler = self
        self.links.append(link)
        if self.accept:
            link.accept()
            if link.is_receiver:
                link.grant(self.credit)

    def on_transfers(self, link, transfers):
        self.events.append(("transfers", link, transfers))

    def on_sendable(self, link):
        self.events.append(("sendable", link))

    def on_dispositions(self, link, deliveries, state, settled):
        self.events.append(("dispositions", link, deliveries, state, settled))

    def on_link_end(self, link, error):
        self.events.append(("end", link, error))


def new_server(sasl=None, accept=True, credit=1000, **limits):
    return Connection(
        Recorder(accept, credit), sasl or SaslServer(), Open("server"), Limits(**limits), 0
    )


class Pair:
    def __init__(self, server=None, login=None, read_size=1 << 30, **client_limits):
        self.server = server or new_server()
        self.client = Connection(
            Recorder(), SaslClient(login or Login()), Open("client"), Limits(**client_limits), 0
        )
        self.read_size = read_size
        self.now = 0
        self.pump()
        self.session = None if self.client.closed else self.client.begin()

    def pump(self):
        quiet_rounds = 0
        while quiet_rounds < 2:
            quiet_rounds += 1
            for source, target in (self.client, self.server), (self.server, self.client):
                data = source.take_output(self.now)
                for start in range(0, len(data), self.read_size):
                    target.receive(data[start : start + self.read_size], self.now)
                    quiet_rounds = 0

    def sender(self, name="out", target=None, **fields):
        """The client's sender, and the server's end of it."""
        attach = Attach(name, Source(), target or Target("q"), **fields)
        return self._attached(self.session.attach_sender(attach))

    def receiver(self, name="in", **fields):
        attach = Attach(name, Source("q"), Target(), **fields)
        return self._attached(self.session.attach_receiver(attach))

    def _attached(self, link):
        link.handler = self.client.handler
        self.pump()
        return link, self.server.handler.links[-1]


def uints(*values):
    return [UInt(value) if type(value) is int else value for value in values]


def raw_frame(code, fields, payload=b"", channel=0):
    """A frame made by the general codec. Plain ints are sent as uints."""
    body = encode(Described(code, uints(*fields))) + payload
    return struct.pack(">IBBH", 8 + len(body), 2, 0, channel) + body


def attach_frame(handle, receiver, address="q", channel=0, initial_count=0):
    termini = [Described(0x28, [address]), Described(0x29, [address])]
    fields = [f"link-{handle}", handle, receiver, None, None, *termini, None, None, initial_count]
    return raw_frame(frames.ATTACH, fields, channel=channel)


def transfer_frame(handle, delivery_id, payload=b"x", more=False, aborted=False):
    fields = [handle, delivery_id, b"t", 0, False, more, None, None, None, aborted]
    return raw_frame(frames.TRANSFER, fields, payload)


def encode_control(control):
    """The encoded message that carries a request to a transaction coordinator."""
    if isinstance(control, Declare):
        value = encode_composite(0x31, [encode(control.global_id)])
    else:
        value = encode_composite(0x32, [encode(control.txn_id), encode(control.fail)])
    return b"\x00\x53\x77" + value


def sequence_body(*sections):
    """A body with one amqp-sequence section for each argument."""
    return b"".join(b"\x00\x53\x76" + encode(list(section)) for section in sections)


def flow_frame(handle=None, count=None, credit=None, seen=0, window=10**6, drain=False, echo=False):
    return raw_frame(frames.FLOW, [seen, window, 0, 100, handle, count, credit, None, drain, echo])


def disposition_frame(first, last=None, settled=True, outcome=0x24):
    return raw_frame(frames.DISPOSITION, [True, first, last, settled, Described(outcome, [])])


def parse_frames(data):
    """(name, fields, payload) for each whole frame, read by the general codec."""
    parsed = []
    offset = 0
    while offset + 8 <= len(data):
        if data[offset : offset + 4] == b"AMQP":
            offset += 8
            continue
        end = offset + struct.unpack_from(">I", data, offset)[0]
        if end > len(data):
            break
        if end == offset + 8:
            parsed.append(("empty", [], b""))
        else:
            body, payload_start = decode(data, offset + 8)
            parsed.append((NAMES.get(body.descriptor, "sasl"), body.value, data[payload_start:end]))
        offset = end
    return parsed


class Scripted:
    """A server with one session, and a client that is whatever the test sends."""

    def __init__(self, window=10**6, first_id=0, frame_max=65536, idle_ms=None, **options):
        self.server = new_server(**options)
        self.handler = self.server.handler
        self.send(
            frames.AMQP_HEADER,
            raw_frame(frames.OPEN, ["script", None, frame_max, None, idle_ms]),
            raw_frame(frames.BEGIN, [None, first_id, window, 100]),
        )

    def send(self, *data, now=0):
        self.server.receive(b"".join(data), now)
        return self.output(now)

    def output(self, now=0):
        return parse_frames(self.server.take_output(now))

    def server_sender(self, credit=1000, handle=0, window=10**6):
        self.send(attach_frame(handle, True), flow_frame(handle, 0, credit, window=window))
        return self.handler.links[-1]

    def server_receiver(self, handle=0):
        self.send(attach_frame(handle, False))
        return self.handler.links[-1]


def names(parsed):
    return [name for name, _, _ in parsed]


def condition(parsed, name):
    """The error condition in the one detach, end or close among these frames."""
    (fields,) = [fields for found, fields, _ in parsed if found == name]
    return fields[-1].value[0]
