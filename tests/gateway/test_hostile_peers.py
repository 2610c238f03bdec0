"""Peers that break the protocol, against a server of this module's own. Each must be told why,
cost little memory, and harm nobody else."""

import random
import socket
import struct
import time
from contextlib import suppress

import pytest
from azure.servicebus import ServiceBusMessage

from tests.amqp.peers import (
    attach_frame,
    condition,
    flow_frame,
    parse_frames,
    raw_frame,
    transfer_frame,
)
from tests.support.server import Server
from tests.support.usage import peak_memory_mib, resident_mib
from tests.support.waiting import DEADLINE_S, wait_until
from trunkline.amqp import errors, frames
from trunkline.amqp.encoder import encode
from trunkline.amqp.message import data_body
from trunkline.amqp.types import Described, Symbol
from trunkline.gateway.amqp.incoming_link import DISCARD_BYTES_MAX

pytestmark = pytest.mark.cold_start  # a fork's memory is not a server's

ACCEPTED = Described(0x24, [])
MB = 1024 * 1024
GROWTH_MIB_MAX = 48
OPEN = frames.AMQP_HEADER + raw_frame(frames.OPEN, ["hostile"])
BEGIN = raw_frame(frames.BEGIN, [None, 0, 2**31, 2**31])


class Peer:
    def __init__(self, server, first=b""):
        self.socket = socket.create_connection(("127.0.0.1", server.port), DEADLINE_S)
        self.heard = b""
        self.send(first)

    def send(self, data):
        self.socket.sendall(data)

    def until(self, name):
        """Every frame so far, once one of them has this name."""
        while name not in [found for found, _, _ in parse_frames(self.heard)]:
            data = self.socket.recv(MB)
            assert data, f"The server hung up without a {name}"
            self.heard += data
        return parse_frames(self.heard)

    def outcome(self):
        (fields,) = [
            fields for name, fields, _ in self.until("disposition") if name == "disposition"
        ]
        self.heard = b""
        return fields[4]

    def until_hung_up(self):
        with self.socket, suppress(ConnectionResetError):
            while data := self.socket.recv(MB):
                self.heard += data
        return self.heard


def logged_in(server):
    login = f"\0{server.connection.key_name}\0{server.key}".encode()
    init = frames.frame(frames.SASL_FRAME, 0, encode(Described(0x41, [Symbol("PLAIN"), login])))
    peer = Peer(server, frames.SASL_HEADER + init + OPEN + BEGIN)
    peer.until("begin")
    return peer


def sending_to(server, queue):
    peer = logged_in(server)
    peer.send(attach_frame(0, False, queue))
    peer.until("flow")
    return peer


def nested_lists(depth):
    heads = (b"\xd0" + struct.pack(">II", 9 * level + 5, 1) for level in reversed(range(depth)))
    return b"".join(heads) + b"\x40"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("hostile") / "data") as running:
        # These wait out their time while the other tests run.
        running.strangers = {
            "mute": Peer(running),
            "never opens": Peer(running, frames.AMQP_HEADER),
            "never authenticates": Peer(running, OPEN + BEGIN),
        }
        yield running
        for stranger in running.strangers.values():
            stranger.socket.close()


@pytest.fixture
def queue(server, name):
    with server.admin() as admin:
        admin.create_queue(name, lock_duration="PT5S")
    return name


@pytest.fixture(autouse=True)
def bystander(server, name):
    """A client whose links, made before the test, must work after it without any retry."""
    queue = f"{name}-bystander"
    with server.admin() as admin:
        admin.create_queue(queue)
    with server.client(retry_total=0) as client:
        sender = client.get_queue_sender(queue)
        sender.send_messages(ServiceBusMessage("before"))
        resident = resident_mib(server.pid)
        peak = peak_memory_mib(server.pid)
        yield
        assert peak_memory_mib(server.pid) <= max(peak, resident + GROWTH_MIB_MAX)
        sender.send_messages(ServiceBusMessage("after"))
        kept = client.get_queue_receiver(queue).peek_messages(9)
        assert [str(message) for message in kept] == ["before", "after"]
    assert "Traceback" not in server.log()


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (random.Random(1).randbytes(100_000), errors.FRAMING_ERROR),
        (frames.frame(0, 0, random.Random(2).randbytes(5000)), errors.DECODE_ERROR),
        (b"\xff\xff\xff\xff\x02\x00\x00\x00" + bytes(MB), errors.FRAMING_ERROR),
        (frames.frame(0, 0, b"\x00\x53\x12" + nested_lists(7000)), errors.DECODE_ERROR),
        (frames.frame(0, 0, bytes(60_000)), errors.DECODE_ERROR),
        (frames.frame(0, 0, b"\x00\x53\x12\xf0\0\0\0\5\xff\xff\xff\xff\x40"), errors.DECODE_ERROR),
    ],
    ids=["garbage", "garbage in a frame", "4 GB frame", "lists", "descriptors", "4 billion nulls"],
)
def test_a_broken_frame_closes_its_connection(server, data, expected):
    peer = logged_in(server)
    peer.send(data)
    assert condition(peer.until("close"), "close") == expected
    peer.until_hung_up()


def test_another_protocol_version_is_answered_with_ours(server):
    assert Peer(server, b"AMQP\x00\x00\x09\x01").until_hung_up() == frames.SASL_HEADER


def test_an_oversized_message_is_discarded_as_it_comes_and_rejected(server, queue):
    peer = sending_to(server, queue)
    piece = transfer_frame(0, 0, bytes(60_000), more=True)
    for _ in range(200 * MB // len(piece)):
        peer.send(piece)
    peer.send(transfer_frame(0, 0))
    assert peer.outcome().value[0].value[0] == errors.MESSAGE_SIZE_EXCEEDED
    peer.send(transfer_frame(0, 1, data_body(b"fine")))
    assert peer.outcome() == ACCEPTED
    peer.socket.close()


def test_an_endless_message_ends_its_link(server, queue):
    peer = sending_to(server, queue)
    piece = transfer_frame(0, 0, bytes(60_000), more=True)
    for _ in range(DISCARD_BYTES_MAX // 60_000 + 1):
        peer.send(piece)
    assert condition(peer.until("detach"), "detach") == errors.MESSAGE_SIZE_EXCEEDED
    peer.socket.close()


@pytest.mark.parametrize(
    "payload",
    [b"not a message", b"\x00\x53\x72" + nested_lists(7000), b"\x00\x53\x75\xb0\xff\xff\xff\xff"],
    ids=["garbage", "deep nesting", "4 GB body"],
)
def test_a_broken_message_is_rejected_alone(server, queue, payload):
    peer = sending_to(server, queue)
    peer.send(transfer_frame(0, 0, payload))
    outcome = peer.outcome()
    assert outcome.descriptor == 0x25
    assert outcome.value[0].value[0] == "com.microsoft:argument-error"
    peer.send(transfer_frame(0, 1, data_body(b"fine")))
    assert peer.outcome() == ACCEPTED
    peer.socket.close()


def test_a_receiver_that_never_reads_holds_little_and_loses_nothing(server, queue):
    count = 600
    with server.client() as client:
        sender = client.get_queue_sender(queue)
        for number in range(count):
            sender.send_messages(ServiceBusMessage(bytes(200_000), message_id=str(number)))
        resident = resident_mib(server.pid)
        peer = logged_in(server)
        peer.send(attach_frame(0, True, queue) + flow_frame(0, 0, 2**31, window=2**31))
        wait_until(lambda: len(peer.socket.recv(MB, socket.MSG_PEEK)) > 10_000)

        # It stays connected and deaf, while another receiver gets everything once locks expire.
        seen = set()
        receiver = client.get_queue_receiver(queue, receive_mode="receiveanddelete")
        while len(seen) < count:
            messages = receiver.receive_messages(20, DEADLINE_S)
            assert messages
            assert resident_mib(server.pid) < resident + GROWTH_MIB_MAX
            seen.update(message.message_id for message in messages)
    peer.socket.close()


def test_a_peer_that_asks_and_never_reads_the_answers_is_dropped(server):
    peer = logged_in(server)
    # The refusal of each link repeats its long name.
    attach = raw_frame(frames.ATTACH, ["n" * 2000, 0, True, None, None, Described(0x28, ["none"])])
    questions = (attach + raw_frame(frames.DETACH, [0, True])) * 100
    deadline = time.monotonic() + DEADLINE_S
    with pytest.raises(ConnectionError):
        while time.monotonic() < deadline:
            peer.send(questions)
    peer.socket.close()


def test_a_link_without_a_token_is_refused(server, queue):
    peer = Peer(server, OPEN + BEGIN + attach_frame(0, False, queue))
    peer.send(transfer_frame(0, 0, data_body(b"smuggled")))
    assert condition(peer.until("detach"), "detach") == errors.UNAUTHORIZED_ACCESS
    peer.socket.close()
    with server.client() as client:
        assert client.get_queue_receiver(queue).peek_messages() == []


def test_strangers_are_shown_out(server):
    heard = {who: parse_frames(peer.until_hung_up()) for who, peer in server.strangers.items()}
    assert heard["mute"] == []
    assert condition(heard["never authenticates"], "close") == errors.UNAUTHORIZED_ACCESS
    # The times to open and to authenticate run out together.
    either = errors.UNAUTHORIZED_ACCESS, errors.RESOURCE_LIMIT_EXCEEDED
    assert condition(heard["never opens"], "close") in either
