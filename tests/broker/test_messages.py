import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.broker.bus import message
from tests.broker.conftest import refused
from trunkline.amqp.message import Header, Message, Properties, data_body
from trunkline.amqp.types import Symbol, Timestamp
from trunkline.model.messages.copies import as_incoming, new_copy
from trunkline.model.messages.edits import Edits, Itinerary
from trunkline.model.messages.incoming import inspect
from trunkline.model.messages.partitioning import assigned_key
from trunkline.model.messages.rendering import deliver, rebuild, show
from trunkline.model.tokens import make_token
from trunkline.servicebus.errors import BusError, Fault

text = st.text(max_size=8)
values = st.one_of(text, st.integers(-(2**63), 2**63 - 1), st.binary(max_size=300), st.booleans())
maps = st.dictionaries(st.text("abc-", min_size=1, max_size=5), values, max_size=4)
messages = st.builds(
    Message,
    header=st.none() | st.builds(Header, st.booleans(), st.none() | st.integers(0, 9)),
    delivery_annotations=st.just({}) | maps,
    annotations=maps,
    properties=st.none() | st.builds(Properties, message_id=st.none() | text, subject=text),
    application_properties=maps,
    body=st.binary(max_size=20).map(data_body),
    footer=maps,
)


def copy_of(data):
    copy = new_copy(inspect(data), 7, 1, 1000)
    copy.token = make_token(bytes(range(8)), 7)
    return copy


@given(messages, st.sampled_from([0, 5000]), st.none() | text, st.integers(0, 2), st.integers(0, 2))
def test_splicing_gives_what_rebuilding_gives(sent, until_ms, session, deliveries, first):
    copy = copy_of(sent.encode())
    copy.session, copy.deliveries, copy.first_sequence = session, deliveries, first
    assert Message.decode(deliver([copy], until_ms)[0].data) == rebuild(copy, until_ms)


@given(messages, st.none() | text, st.none() | text, st.sampled_from([str, Symbol]), st.booleans())
def test_also_in_a_partitioned_entity(sent, session, key, kind, locked):
    sent.properties = Properties("m", subject="x" * 300 * locked, group_id=session)
    sent.annotations["decoy"] = Symbol("x-opt-partition-key")
    if key is not None:
        sent.annotations[kind("x-opt-partition-key")] = key
    assume("\0" not in f"{session}{key}")
    copy, assigned = copy_of(sent.encode()), assigned_key(0, 16)
    delivered = Message.decode(deliver([copy], 5000 * locked, 16)[0].data)
    assert delivered == rebuild(copy, 5000 * locked, assigned)
    expected = next(each for each in (key, session, assigned) if each is not None)
    assert delivered.annotations["x-opt-partition-key"] == expected


@given(messages, st.data())
def test_whatever_is_accepted_can_be_delivered(sent, data):
    damaged = bytearray(sent.encode())
    for _ in range(data.draw(st.integers(1, 3))):
        damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    try:
        copy = copy_of(bytes(damaged))
    except BusError:
        return
    assert Message.decode(deliver([copy], 5000)[0].data).annotations["x-opt-sequence-number"] == 7
    copy.edits = Edits(application={"a": 1}).encode()
    assert Message.decode(show(copy).data).application_properties["a"] == 1
    assert Message.decode(as_incoming(copy).data).application_properties["a"] == 1


@given(maps, st.lists(text), st.none() | st.builds(Itinerary, *[st.integers(0, 2**60)] * 3))
def test_edits_survive_storing(application, removed, itinerary):
    edits = Edits(application=application, removed=removed, itinerary=itinerary)
    assert Edits.decode(edits.encode()) == edits


def test_a_resent_message_loses_what_the_last_broker_wrote():
    marks = {
        "x-opt-sequence-number": 99,
        "x-opt-locked-until": Timestamp(1),
        "x-opt-partition-key": b"key",
        "x-opt-scheduled-enqueue-time": None,
    }
    stored = Message.decode(message(marks=marks).data)
    assert stored.annotations == {"x-opt-partition-key": "key"}
    assert len(stored.properties.message_id) == 32


def test_an_expiry_time_without_a_time_to_live_is_passed_on_and_ends_nothing():
    sent = message(message_id="m", absolute_expiry_time=1000)
    assert (sent.ttl_ms, Message.decode(sent.data).properties.absolute_expiry_time) == (0, 1000)


def test_a_time_to_live_too_long_for_the_header_is_kept():
    year_ms = 365 * 86_400_000
    long = message(ttl_ms=0xFFFFFFFF, creation_time=5, absolute_expiry_time=5 + year_ms)
    assert long.ttl_ms == year_ms


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"message_id": "x" * 129}, Fault.OUT_OF_RANGE),
        ({"group_id": "x" * 129}, Fault.OUT_OF_RANGE),
        ({"key": "x" * 129}, Fault.OUT_OF_RANGE),
        ({"group_id": "a\0b"}, Fault.ARGUMENT),
        ({"key": 5}, Fault.ARGUMENT),
        ({"user": {"a": "x" * 33_000}}, Fault.TOO_LARGE),
        ({"user": dict.fromkeys("abc", "x" * 30_000)}, Fault.TOO_LARGE),
    ],
)
def test_limits(fields, fault):
    message(message_id="x" * 128, group_id="x" * 128, user=dict.fromkeys("ab", "x" * 32_000))
    with refused(fault):
        message(**fields)


def test_a_body_in_too_many_sections_is_refused():
    inspect(data_body(*[b""] * 10_000))
    with refused(Fault.TOO_LARGE):
        inspect(data_body(*[b""] * 10_001))
