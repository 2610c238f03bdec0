import struct
import uuid

import pytest
from azure.servicebus._pyamqp import _decode as their_decoder
from azure.servicebus._pyamqp import _encode as their_encoder
from hypothesis import given, settings
from hypothesis import strategies as st

from trunkline.amqp import decoder
from trunkline.amqp import types as t
from trunkline.amqp.decoder import decode, skip
from trunkline.amqp.encoder import encode
from trunkline.amqp.errors import DecodeError, EncodeError

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def ranged(kind, bits, signed):
    low = -(1 << (bits - 1)) if signed else 0
    return st.integers(low, low + (1 << bits) - 1).map(kind)


def raw(kind, size):
    return st.binary(min_size=size, max_size=size).map(kind)


SCALARS = {
    type(None): st.none(),
    bool: st.booleans(),
    t.UByte: ranged(t.UByte, 8, False),
    t.UShort: ranged(t.UShort, 16, False),
    t.UInt: ranged(t.UInt, 32, False),
    t.ULong: ranged(t.ULong, 64, False),
    t.Byte: ranged(t.Byte, 8, True),
    t.Short: ranged(t.Short, 16, True),
    t.Int: ranged(t.Int, 32, True),
    int: ranged(int, 64, True),
    t.Timestamp: ranged(t.Timestamp, 64, True),
    t.Float: st.floats(width=32, allow_nan=False).map(t.Float),
    float: st.floats(allow_nan=False),
    t.Decimal32: raw(t.Decimal32, 4),
    t.Decimal64: raw(t.Decimal64, 8),
    t.Decimal128: raw(t.Decimal128, 16),
    t.Char: st.characters(codec="utf-8").map(t.Char),
    uuid.UUID: st.uuids(),
    bytes: st.binary(max_size=300),
    str: st.text(max_size=300),
    t.Symbol: st.text("abc:-", max_size=300).map(t.Symbol),
}
scalars = st.one_of(*SCALARS.values())
descriptors = SCALARS[t.ULong] | SCALARS[t.Symbol]


def arrays(kind, items):
    return st.builds(t.Array, st.just(kind), st.lists(items, max_size=4), st.none() | descriptors)


flat_arrays = st.one_of(*[arrays(kind, items) for kind, items in SCALARS.items()])
values = st.recursive(
    scalars | flat_arrays | arrays(t.Array, flat_arrays),
    lambda inner: st.one_of(
        st.lists(inner),
        st.dictionaries(scalars, inner),
        st.builds(t.Described, descriptors, inner),
        arrays(list, st.lists(inner)),
        arrays(dict, st.dictionaries(scalars, inner)),
    ),
    max_leaves=10,
)


def typed(value):
    """The value with every type spelt out, since UInt(1) == Int(1) == True."""
    if isinstance(value, t.Array):
        return value.element_type, typed(value.descriptor), [typed(item) for item in value]
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, dict):
        return dict, [(typed(key), typed(item)) for key, item in value.items()]
    if isinstance(value, t.Described):
        return t.Described, typed(value.descriptor), typed(value.value)
    return type(value), value


@seeded
@given(values)
def test_a_value_keeps_its_type(value):
    data = b"ab" + encode(value) + b"cd"
    decoded, end = decode(data, 2)
    assert typed(decoded) == typed(value)
    assert end == skip(data, 2) == len(data) - 2


@seeded
@given(values, st.data())
def test_a_truncated_value_is_refused(value, data):
    encoded = encode(value)
    cut = encoded[: data.draw(st.integers(0, len(encoded) - 1))]
    for read in (decode, skip):
        with pytest.raises(DecodeError):
            read(cut, 0)


@seeded
@given(values, st.data())
def test_a_damaged_value_is_refused_or_is_another_value(value, data):
    damaged = bytearray(encode(value))
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    try:
        decoded, end = decode(bytes(damaged))
    except DecodeError:
        return
    assert end == skip(bytes(damaged), 0)
    assert encode(decode(encode(decoded))[0]) == encode(decoded)


THEIR_TYPES = {
    t.UByte: "UBYTE",
    t.UShort: "USHORT",
    t.UInt: "UINT",
    t.ULong: "ULONG",
    t.Byte: "BYTE",
    t.Short: "SHORT",
    t.Int: "INT",
    int: "LONG",
    t.Timestamp: "TIMESTAMP",
    t.Float: "FLOAT",
    float: "DOUBLE",
    bool: "BOOL",
    uuid.UUID: "UUID",
    bytes: "BINARY",
    str: "STRING",
    t.Symbol: "SYMBOL",
}
shared_scalars = st.one_of(*[SCALARS[kind] for kind in THEIR_TYPES])
shared_values = st.recursive(
    shared_scalars,
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=10,
)


def as_they_write(value):
    if isinstance(value, list):
        return [as_they_write(item) for item in value]
    if isinstance(value, dict):
        return {key: as_they_write(item) for key, item in value.items()}
    return {"TYPE": THEIR_TYPES[type(value)], "VALUE": value}


def as_they_read(value):
    if isinstance(value, list):
        return [as_they_read(item) for item in value]
    if isinstance(value, dict):
        return {key.encode(): as_they_read(item) for key, item in value.items()}
    return value.encode() if isinstance(value, str) else value


@seeded
@given(shared_values)
def test_we_read_what_microsofts_codec_writes(value):
    output = bytearray()
    their_encoder.encode_value(output, as_they_write(value))
    assert typed(decode(bytes(output))[0]) == typed(value)


@seeded
@given(
    shared_values
    | st.one_of(
        *[st.builds(t.Array, st.just(kind), st.lists(SCALARS[kind])) for kind in THEIR_TYPES]
    ).filter(len)
)
def test_microsofts_codec_reads_what_we_write(value):
    data = memoryview(encode(value))
    rest, decoded = their_decoder._DECODE_BY_CONSTRUCTOR[data[0]](data[1:])
    assert decoded == as_they_read(value)
    assert not rest


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Hello Glorious Messaging World", b"\xa1\x1eHello Glorious Messaging World"),
        (t.Timestamp(1311704463521), bytes.fromhex("8300000131 67adb8a1")),
        (t.Array(uuid.UUID), bytes.fromhex("e0 02 00 98")),
        (t.Array(int, [1]), bytes.fromhex("e0 0a 01 81 0000000000000001")),
        (t.Described(0x24, []), bytes.fromhex("00 53 24 45")),
        (t.Described(-1, None), bytes.fromhex("00 55 ff 40")),
        (t.Array(bool, [], -1), bytes.fromhex("e0 05 00 00 55 ff 56")),
        (t.Char("\N{EURO SIGN}"), bytes.fromhex("73 000020ac")),
        (t.Int(-129), bytes.fromhex("71 ffffff7f")),
        ({}, bytes.fromhex("c1 01 00")),
    ],
)
def test_known_encodings(value, expected):
    assert encode(value) == expected


@pytest.mark.parametrize(
    "value",
    [
        1 << 63,
        t.UInt(-1),
        t.UByte(256),
        t.Float(1e300),
        t.Char("ab"),
        t.Decimal32(b"x"),
        "\ud800",
        range(1),
        t.Array(uuid.UUID, ["text"]),
    ],
    ids=ascii,
)
def test_a_value_outside_its_type_is_not_encoded(value):
    with pytest.raises(EncodeError):
        encode(value)


@pytest.mark.parametrize(
    "wrap",
    [lambda v: [v], lambda v: {"k": v}, lambda v: t.Described(1, v)],
    ids=["list", "map", "described"],
)
def test_nesting_limit(wrap):
    value = 1
    for _ in range(decoder.NESTING_MAX):
        value = wrap(value)
    assert decode(encode(value))[0] == value
    with pytest.raises(DecodeError, match="nested"):
        decode(encode(wrap(value)))


@pytest.mark.parametrize(
    "inner", ["45", "c00100", "e00100", "e0020145", "e0020141", "e00401004445"]
)
def test_what_decodes_near_the_nesting_limit_decodes_again_once_encoded(inner):
    for depth in range(decoder.NESTING_MAX - 3, decoder.NESTING_MAX + 1):
        try:
            value, _ = decode(b"\x00\x44" * depth + bytes.fromhex(inner))
        except DecodeError as error:
            assert "nested" in error.description
        else:
            assert decode(encode(value))[0] == value


def test_an_endless_chain_of_descriptors_is_refused():
    for read in (decode, skip):
        with pytest.raises(DecodeError, match="nested"):
            read(bytes(100_000), 0)


def nulls(count):
    return b"\xf0" + struct.pack(">II", 5, count) + b"\x40"


def test_elements_that_take_no_bytes_cannot_fill_memory():
    most = decoder.EMPTY_ELEMENTS_MAX
    assert decode(nulls(most))[0] == [None] * most
    two = nulls(most) + nulls(1)
    for data in nulls(most + 1), nulls(2**32 - 1), bytes([0xC0, len(two) + 1, 2]) + two:
        with pytest.raises(DecodeError, match="more than"):
            decode(data)


def test_element_limit():
    def listed(count):
        return b"\xd0" + struct.pack(">II", 4 + count, count) + b"\x40" * count

    assert len(decode(listed(decoder.ELEMENTS_MAX))[0]) == decoder.ELEMENTS_MAX
    with pytest.raises(DecodeError, match="elements"):
        decode(listed(decoder.ELEMENTS_MAX + 1))


def test_keys_whose_hashes_can_collide_are_limited():
    def keyed(count):
        return encode({uuid.UUID(int=n * (2**61 - 1)): None for n in range(count)})

    assert len(decode(keyed(decoder.UNUSUAL_KEYS_MAX))[0]) == decoder.UNUSUAL_KEYS_MAX
    with pytest.raises(DecodeError, match="keys"):
        decode(keyed(decoder.UNUSUAL_KEYS_MAX + 1))


@pytest.mark.parametrize(
    "text",
    [
        *["01", "57 00", "a1 01 ff", "73 00110000", "73 0000d800"],
        *["c1 02 01 40", "c1 03 02 45 40", "c0 03 01 40 40"],
    ],
)
def test_malformed_values(text):
    with pytest.raises(DecodeError):
        decode(bytes.fromhex(text))
