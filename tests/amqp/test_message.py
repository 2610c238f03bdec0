import uuid

import pytest
from azure.servicebus._pyamqp import message as theirs
from azure.servicebus._pyamqp._decode import decode_payload
from azure.servicebus._pyamqp._encode import encode_payload
from hypothesis import given
from hypothesis import strategies as st

from tests.amqp.peers import sequence_body
from tests.amqp.test_codec import seeded
from trunkline.amqp import message as m
from trunkline.amqp.encoder import encode
from trunkline.amqp.errors import DecodeError
from trunkline.amqp.message import Header, Message, Properties
from trunkline.amqp.types import Described, Symbol, Timestamp

FULL = Message(
    Header(True, 7, 5000, False, 3),
    {"x-opt-lock-token": uuid.UUID(int=1)},
    {"x-opt-enqueued-time": Timestamp(9)},
    Properties("id", b"u", "to", "subject", "reply", 12, "a/b", "gzip", 2, 1, "g", 4, "rg"),
    {"n": 1, "text": "é"},
    m.data_body(b"one", b"two"),
    {"hash": b"1"},
)


def test_every_section_survives():
    decoded = Message.decode(FULL.encode())
    assert decoded == FULL
    assert [type(key) for key in decoded.annotations] == [Symbol]
    assert Message.decode(b"") == Message()


def test_microsofts_codec_reads_our_message():
    read = decode_payload(memoryview(FULL.encode()))
    assert tuple(read.header) == (True, 7, 5000, False, 3)
    assert (read.properties.correlation_id, read.properties.reply_to_group_id) == (12, b"rg")
    assert read.application_properties == {b"n": 1, b"text": "é".encode()}
    assert read.data == [b"one", b"two"]
    assert read.footer == {b"hash": b"1"}


def test_we_read_microsofts_message():
    sent = theirs.Message(
        header=theirs.Header(durable=True, ttl=5),
        message_annotations={"x-opt-partition-key": "p"},
        properties=theirs.Properties(message_id="id", group_id="g", creation_time=77),
        application_properties={"n": 1},
        sequence=[[1, "a"], [2]],
    )
    read = Message.decode(bytes(encode_payload(bytearray(), sent)))
    assert read.header == Header(durable=True, ttl=5)
    assert read.annotations == {"x-opt-partition-key": "p"}
    assert read.properties == Properties(message_id="id", group_id="g", creation_time=77)
    assert m.read_sequence(read.body) == [[1, "a"], [2]]


def test_a_body_passes_byte_for_byte():
    body = b"\x00" + encode(Symbol("amqp:amqp-value:*")) + b"\xb1\x00\x00\x00\x01x"
    message = Message.decode(Header().encode() + body)
    assert message.body == body
    assert message.encode().endswith(body)
    assert (m.body_kind(body), m.read_value(body)) == (m.VALUE, "x")


def test_body_helpers():
    assert m.read_data(m.data_body(b"a", b"b" * 300)) == b"a" + b"b" * 300
    assert m.read_sequence(sequence_body([1], ["b"])) == [[1], ["b"]]
    assert m.split_batch(FULL.encode()) == [b"one", b"two"]
    assert m.split_batch(m.data_body(b"x" * 300, b"")) == [b"x" * 300, b""]
    assert (m.body_kind(b""), m.read_value(b"")) == (None, None)
    for read in m.read_data, m.read_sequence, m.split_batch:
        with pytest.raises(DecodeError):
            read(m.value_body(b"x"))


def test_a_batch_has_only_so_many_messages():
    full = m.data_body(b"") * m.BATCH_MESSAGES_MAX
    assert len(m.split_batch(full)) == m.BATCH_MESSAGES_MAX
    with pytest.raises(DecodeError, match="20000 messages"):
        m.split_batch(full + m.data_body(b""))


@pytest.mark.parametrize(
    "data",
    [
        b"plain text",
        encode(Described(0x79, [])),
        Header().encode() * 2,
        m.data_body(b"a") + Header().encode() + m.data_body(b"b"),
        encode(Described(m.ANNOTATIONS, [])),
        encode(Described(m.HEADER, [True, "high"])),
        encode(Described(m.HEADER, [True, None, -1])),
        encode(Described(m.PROPERTIES, [[1]])),
        encode(Described(m.PROPERTIES, [None, None, 5])),
    ],
)
def test_malformed_messages(data):
    with pytest.raises(DecodeError):
        Message.decode(data)


@seeded
@given(st.integers(0, len(FULL.encode()) - 1), st.integers(0, 255))
def test_whatever_decodes_can_be_encoded_again(index, byte):
    damaged = bytearray(FULL.encode())
    damaged[index] = byte
    try:
        message = Message.decode(bytes(damaged))
    except DecodeError:
        return
    assert Message.decode(message.encode()).body == message.body
