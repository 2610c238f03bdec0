"""A message's line of JSON gives back the same message."""

import json
from decimal import Decimal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from trunkline.amqp import types as amqp
from trunkline.amqp.message import Header, Message, Properties, data_body, read_data, value_body
from trunkline.servicebus import dotnet_values as dotnet
from trunkline.servicebus.message_lines import line_of, read_line

TEXTS = st.text(max_size=5)
LONGS = st.integers(-(2**63), 2**63 - 1)
TIMES = st.integers(-62_135_596_800_000, 253_402_300_799_999)
# Each of these has a name, so its line can be edited.
NAMED = st.one_of(
    *(st.none(), st.booleans(), TEXTS, LONGS, st.uuids(), st.binary(max_size=5)),
    st.floats(allow_nan=False),
    st.floats(allow_nan=False, width=32).map(amqp.Float),
    st.integers(0, 127).flatmap(
        lambda n: st.sampled_from([amqp.Byte, amqp.UShort, amqp.Int, amqp.UInt]).map(lambda k: k(n))
    ),
    st.integers(0, 2**64 - 1).map(amqp.ULong),
    TIMES.map(amqp.Timestamp),
    st.decimals(-1000, 1000, places=2).map(dotnet.encode_decimal),
    st.sampled_from([amqp.Symbol("s"), amqp.Char("é"), amqp.Described(dotnet.URI, "sb://a")]),
    LONGS.map(lambda ticks: amqp.Described(dotnet.TIMESPAN, ticks)),
)
ANY = st.recursive(
    NAMED | LONGS.map(amqp.Timestamp) | st.binary(min_size=4, max_size=4).map(amqp.Decimal32),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS | LONGS, inner, max_size=2),
    max_leaves=3,
)
IDS = TEXTS | st.uuids() | st.binary(max_size=3) | st.integers(0, 2**64 - 1).map(amqp.ULong)


def messages(values, keys, bodies):
    optional = lambda strategy: st.none() | strategy  # noqa: E731
    return st.builds(
        Message,
        header=st.builds(Header, optional(st.booleans()), optional(st.integers(0, 255))),
        annotations=st.dictionaries(st.sampled_from(["x-a", "x-b"]), values),
        properties=st.builds(
            Properties,
            message_id=IDS,
            user_id=optional(st.binary(max_size=3)),
            subject=optional(TEXTS),
            correlation_id=optional(IDS),
            creation_time=optional(TIMES),
            group_sequence=optional(st.integers(0, 2**32 - 1)),
        ),
        application_properties=st.dictionaries(keys, values, max_size=3),
        body=bodies,
        footer=st.dictionaries(st.just("x-f"), values),
    )


def again(message):
    line = line_of(message.encode())
    return line, read_line(json.dumps(line, allow_nan=False)).encode()


@settings(max_examples=80)
@given(messages(NAMED, TEXTS, st.binary(max_size=9).map(data_body) | TEXTS.map(value_body)))
def test_a_usual_message_comes_back_from_its_fields_alone(message):
    line, encoded = again(message)
    assert "amqp_base64" not in line
    assert encoded == message.encode()


@settings(max_examples=80)
@given(
    messages(
        ANY,
        TEXTS | st.binary(max_size=2),
        ANY.map(value_body)
        | st.lists(st.binary(max_size=2), max_size=2).map(lambda p: data_body(*p)),
    )
)
@example(Message(Header(), properties=Properties("id"), body=value_body({"n": amqp.Int(1)})))
def test_any_message_comes_back(message):
    assert again(message)[1] == message.encode()


def test_a_line_that_a_tool_has_rewritten_keeps_its_types():
    line = {"body": "é", "ttl_ms": 5.0, "properties": {"n": 10, "d": "1.50"}}
    message = read_line(json.dumps(line | {"property_types": {"n": "double", "d": "decimal"}}))

    assert repr(message.application_properties["n"]) == "10.0"
    assert str(dotnet.decode_decimal(message.application_properties["d"])) == str(Decimal("1.50"))
    assert read_data(message.body) == "é".encode()
    assert repr(message.header.ttl) == "UInt(5)"


def test_an_edit_that_would_be_ignored_is_refused():
    line = line_of(Message(properties=Properties("id"), body=value_body({1: 2})).encode())

    for edited in line | {"subject": "new"}, {k: v for k, v in line.items() if k != "message_id"}:
        with pytest.raises(ValueError, match="differs from 'amqp_base64'"):
            read_line(json.dumps(edited))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"body": "a",}', "not JSON"),
        ("[]", "JSON object"),
        ("[" * 100_000, "nested too deeply"),
        ("{}", "must have one of body"),
        ('{"body": "a", "body_base64": "YQ=="}', "must have one of body"),
        ('{"body": "a", "body": "b"}', "given twice"),
        ('{"body": {"order": 7}}', "'body' must be text"),
        ('{"body": "\\ud800"}', "cannot carry"),
        ('{"body_omitted": true}', "lacks its whole body"),
        ('{"body": "", "subjct": "a"}', "no field 'subjct'"),
        ('{"body": "", "ttl_ms": -1}', "'ttl_ms' must be a whole number"),
        ('{"body": "", "message_id": 1.5}', "'message_id' must be text"),
        ('{"body": "", "scheduled_enqueue_time": "2030-01-31 09:00"}', "with its zone"),
        ('{"body": "", "properties": {"n": [1]}}', "'properties.n' must be"),
        ('{"body": "", "properties": {"n": 1e999}}', "'properties.n' must be"),
        ('{"body": "", "properties": {"n": 1.5}, "property_types": {"n": "int"}}', "whole number"),
        (
            '{"body": "", "properties": {"n": 1}, "property_types": {"n": "big"}}',
            "one of the types",
        ),
        ('{"amqp_base64": "AAAA"}', "no AMQP message"),
    ],
    ids=lambda text: text[:40],
)
def test_a_wrong_line_is_refused_with_its_cause(line, cause):
    with pytest.raises(ValueError, match=cause):
        read_line(line)
