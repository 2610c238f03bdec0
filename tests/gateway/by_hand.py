"""Links, deliveries and transactions by hand, to do exactly what an SDK that CI lacks does."""

from dataclasses import dataclass

from tests.amqp.peers import parse_frames, raw_frame
from tests.gateway.wire import Client
from trunkline.amqp import frames
from trunkline.amqp.message import Message, Properties, data_body, read_data, read_value, value_body
from trunkline.amqp.types import Described, Symbol, UByte, ULong


def described(code, *fields):
    return Described(ULong(code), list(fields))


ACCEPTED, RELEASED, ABANDONED = described(0x24), described(0x26), described(0x27, True)
DEAD_LETTERED = described(0x25)
_SOURCE_FIELDS = [
    *["address", "durable", "expiry_policy", "timeout", "dynamic", "dynamic_node_properties"],
    *["distribution_mode", "filter", "default_outcome", "outcomes", "capabilities"],
]


def source(address, **fields):
    return described(0x28, address, *[fields.get(name) for name in _SOURCE_FIELDS[1:]])


def stated(terminus):
    """The fields of a source that are set."""
    return {key: value for key, value in zip(_SOURCE_FIELDS, terminus.value, strict=True) if value}


def within(txn_id, outcome=None):
    return described(0x34, txn_id, outcome)


def message(body="", key=None, via_key=None, message_id=None, session=None):
    keys = {"x-opt-partition-key": key, "x-opt-via-partition-key": via_key}
    return Message(
        annotations={Symbol(name): key for name, key in keys.items() if key is not None},
        properties=Properties(message_id, group_id=session),
        body=data_body(body.encode()),
    )


class Refused(Exception):
    def __init__(self, error):
        self.condition, self.description = error.value[:2]
        super().__init__(f"{self.condition}: {self.description}")


def checked(state):
    if state.descriptor == 0x25 and state.value and state.value[0]:
        raise Refused(state.value[0])
    return state


@dataclass
class Received:
    id: int
    tag: bytes
    message: Message

    @property
    def text(self):
        return read_data(self.message.body).decode()

    @property
    def key(self):
        return self.message.annotations.get("x-opt-partition-key")

    @property
    def partition(self):
        return self.message.annotations["x-opt-sequence-number"] >> 48


class Wire(Client):
    """One connection with one session. Links are known by their handles."""

    def __init__(self, server, product=None, properties=None):
        properties = {Symbol("product"): product} if product else properties
        hello = raw_frame(frames.OPEN, ["wire", "bus.example", *[None] * 7, properties])
        super().__init__(server, server.connection.key, opening=frames.AMQP_HEADER + hello)
        self.unread = []
        self.answers = {}  # the fields of the server's attach, by handle
        self._handles = self._sent = self._transfers_seen = 0
        self._received = {}

    def write(self, code, fields, payload=b""):
        self.send(raw_frame(code, fields, payload))

    def read(self, name, matches=lambda fields: True):
        while True:
            for frame in self.unread:
                if frame[0] == name and matches(frame[1]):
                    self.unread.remove(frame)
                    return frame[1:]
            self._read_frame()

    def attach(self, source, target, receives, modes=(0, 1), unsettled=None, properties=None):
        handle, self._handles = self._handles, self._handles + 1
        fields = [f"link-{handle}", handle, receives, *map(UByte, modes), source, target, unsettled]
        self.write(frames.ATTACH, [*fields, None, 0, None, None, None, properties])
        self.answers[handle] = answer = self.read("attach", lambda each: each[1] == handle)[0]
        if answer[5 if receives else 6] is None:
            raise self.detached(handle)
        return handle

    def detached(self, handle):
        return Refused(self.read("detach", lambda fields: fields[0] == handle)[0][2])

    def receiver(self, address, session=None, **fields):
        if session is not None:
            fields["filter"] = {Symbol("com.microsoft:session-filter"): session}
        return self.attach(source(address, **fields), described(0x29, "here"), True)

    def sender(self, address, **options):
        return self.attach(source("here"), described(0x29, address), False, **options)

    def coordinator(self, *capabilities):
        return self.attach(source("here"), described(0x30, *capabilities), False)

    def flow(self, handle, credit, properties=None):
        session = [self._transfers_seen, 10**6, self._sent, 10**6]
        link = [handle, self._received.get(handle, 0), credit, None, False, False, properties]
        self.write(frames.FLOW, session + link)

    def receive(self, handle):
        self.flow(handle, 1)
        fields, payload = self.read("transfer", lambda fields: fields[0] == handle)
        self._received[handle] = self._received.get(handle, 0) + 1
        return Received(fields[1], fields[2], Message.decode(payload))

    def transfer(self, handle, message, state=None, settled=False, resume=False, format=0):
        number, self._sent = self._sent, self._sent + 1
        fields = [handle, number, b"%d" % number, format, settled, False, None, state, resume]
        self.write(frames.TRANSFER, fields, message.encode())
        return number

    def transfer_in_pieces(self, handle, message):
        number, self._sent = self._sent, self._sent + 1
        payload, size = message.encode(), 60_000
        for start in range(0, len(payload), size):
            fields = [handle, number, b"%d" % number, 0, False, start + size < len(payload)]
            self.write(frames.TRANSFER, fields, payload[start : start + size])
        return number

    def send_message(self, handle, message, txn_id=None, **options):
        return self.outcome_of(self.transfer(handle, message, txn_id and within(txn_id), **options))

    def outcome_of(self, number):
        return checked(self.read("disposition", lambda each: each[0] and each[1] == number)[0][4])

    def dispose(self, received, state, settled=False):
        self.write(frames.DISPOSITION, [True, received.id, None, settled, state])

    def answer(self, received):
        """Whether the server has settled the delivery, and its state."""
        fields = self.read("disposition", lambda each: not each[0] and each[1] == received.id)[0]
        return fields[3], fields[4]

    def settle(self, received, state):
        self.dispose(received, state)
        settled, answer = self.answer(received)
        return settled, checked(answer)

    def declare(self, coordinator):
        return self.send_message(coordinator, Message(body=value_body(described(0x31)))).value[0]

    def discharge(self, coordinator, txn_id, fail=False):
        self.send_message(coordinator, Message(body=value_body(described(0x32, txn_id, fail))))

    def request(self, path, operation, arguments, txn_id=None):
        node = f"{path}/$management"
        replies, requests = self.receiver(node), self.sender(node)
        request = Message(
            properties=Properties("request", reply_to="here"),
            application_properties={"operation": f"com.microsoft:{operation}"},
            body=value_body(arguments),
        )
        self.transfer(requests, request, txn_id and within(txn_id))
        reply = self.receive(replies).message
        for handle in (requests, replies):
            self.write(frames.DETACH, [handle, True])
        status = reply.application_properties
        if status["statusCode"] >= 400:
            raise Refused(described(0x1D, status["errorCondition"], status["statusDescription"]))
        return read_value(reply.body)

    def peek(self, path, **arguments):
        arguments = {"from-sequence-number": 0, "message-count": 250} | arguments
        found = self.request(path, "peek-message", arguments).get("messages", [])
        return [Received(-1, b"", Message.decode(each["message"])) for each in found]

    def _read_frame(self):
        parsed = parse_frames(self._next_frame())
        self._transfers_seen += sum(frame[0] == "transfer" for frame in parsed)
        self.unread += parsed
