"""JMS's dialect. Many cases are the examples of the JMS 2.0 specification, 3.8.1."""

import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trunkline.amqp.message import Header, Message, Properties
from trunkline.amqp.types import Char, Float, Int, Timestamp, ULong
from trunkline.rules.facts import Facts, View
from trunkline.rules.filters import compile_filter
from trunkline.rules.selectors import compile_selector
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.rule_descriptions import selector_filter

MESSAGE = Message(
    header=Header(durable=True, priority=7),
    properties=Properties(
        "ID:one", subject="car", correlation_id="c", creation_time=5, group_id="g", group_sequence=3
    ),
    application_properties={
        **{"color": "blue", "weight": Int(2500), "price": 1.5, "ratio": Float(0.5), "flag": True},
        **{"nothing": None, "$id": 1, "set": 1, "lines": "a\nb", "word": "_foo", "big": ULong(9)},
        **{"at": Timestamp(12), "with-dash": 1, "letter": Char("x"), "bytes": b"blue"},
    },
)


def truth(selector, message=MESSAGE):
    compiled = compile_selector(selector)
    result = compiled.predicate(View(Facts(message, 1, 10, 100)))
    assert result is not True or all(needle in message.encode() for needle in compiled.needles)
    return result


@pytest.mark.parametrize(
    "selector",
    [
        "JMSType = 'car' AND color = 'blue' AND weight > 2499",
        "weight BETWEEN 2500 AND 3000 and price not between 2 and 3",
        "color IN ('red', 'blue') AND color NOT IN ('Blue')",
        r"word LIKE '\_%' ESCAPE '\' AND color LIKE 'b_u%' AND color NOT LIKE 'B%'",
        "lines LIKE 'a_b' AND lines LIKE '%b'",
        "absent IS NULL AND nothing IS NULL AND Color IS NULL AND color IS NOT NULL",
        "flag",
        "TRUE",
        "(flag) AND NOT (flag = FALSE)",
        "absent OR flag",
        "(weight = 2500) = TRUE AND flag <> (weight < 1) AND (flag OR absent) = (color LIKE 'b%')",
        "weight > -9223372036854775808",
        "weight = 2500.0 AND weight = 2500L AND weight = 0x9C4 AND weight = 04704",
        "price = 1.5D AND price = 15E-1 AND ratio = .5f AND weight = 2500.",
        "weight / 1000 = 2 AND -weight < +1 AND (weight + 1) * 2 = 5002",
        "weight * weight * weight > 0 AND big > -1 AND at = 12",
        "$id = 1 AND set = 1 AND \"with-dash\" = 1 AND letter = 'x'",
        "JMSPriority = 7 AND JMSDeliveryMode = 'PERSISTENT' AND JMSTimestamp = 5",
        "JMSMessageID = 'ID:one' AND JMSCorrelationID = 'c'",
        "JMSXGroupID = 'g' AND JMSXGroupSeq = 3 AND JMSXDeliveryCount = 1 AND NOT JMSRedelivered",
    ],
)
def test_true(selector):
    assert truth(selector) is True
    assert compile_filter(selector_filter(selector))(Facts(MESSAGE, 1, 10, 100))


@pytest.mark.parametrize(
    "selector",
    [
        *["color = 1", "color <> 1", "weight = '2500'", "flag = 1", "color > word", "color"],
        *["weight LIKE '2%'", "weight IN ('2500')", "bytes = 'blue'", "absent = 1 AND FALSE"],
    ],
)
def test_false(selector):
    assert truth(selector) is False


@pytest.mark.parametrize(
    "selector",
    [
        *["absent = 1", "nothing <> 'a'", "NOT absent", "absent NOT IN ('a')", "color = NULL"],
        *["nothing NOT LIKE 'a'", "absent BETWEEN 1 AND 2", "absent + 1 = 2", "weight / 0 = 1"],
        *["color + word = 'blue_foo'", "(absent = 1) = TRUE"],
    ],
)
def test_unknown(selector):
    assert truth(selector) is None


@pytest.mark.parametrize(
    "selector",
    [
        *["color =", "color = 'open", "1 + 1", "'text'", "color > 'a'", "'a' + 1 = 2", "n = 09"],
        *["sys.Label = 'a'", "EXISTS(color)", "n = @p", "[color] = 'a'", "color LIKE word"],
        *["color LIKE 'a' ESCAPE 'ab'", "n = 9223372036854775808", "NOT " * 200 + "flag"],
        "a = 1 OR " * 200 + "flag",
    ],
)
def test_refused(selector):
    with pytest.raises(BusError):
        compile_selector(selector)


@pytest.mark.parametrize(
    ("sent", "message_id", "correlation_id"),
    [
        ("plain", "ID:AMQP_NO_PREFIX:plain", "plain"),
        (ULong(7), "ID:AMQP_ULONG:7", None),
        (b"\xab", "ID:AMQP_BINARY:AB", None),
        (uuid.UUID(int=1), f"ID:AMQP_UUID:{uuid.UUID(int=1)}", None),
        ("ID:AMQP_ULONG:7", "ID:AMQP_STRING:ID:AMQP_ULONG:7", None),
    ],
)
def test_ids_are_as_a_jms_client_shows_them(sent, message_id, correlation_id):
    message = Message(properties=Properties(sent, correlation_id=sent))
    assert truth(f"JMSMessageID = '{message_id}'", message)
    assert truth(f"JMSCorrelationID = '{correlation_id or message_id}'", message)
    assert truth("JMSPriority = 4 AND JMSDeliveryMode = 'NON_PERSISTENT'", message)


WORDS = ["AND", "OR", "NOT", "BETWEEN", "LIKE", "IN", "IS", "NULL", "TRUE", "<>", *"(),=<+-*/%0"]
WORDS += ["1.5", "'a'", "1e999"]


@given(st.lists(st.sampled_from([*WORDS, *MESSAGE.application_properties]), max_size=7))
def test_one_that_is_accepted_never_fails(words):
    try:
        compile_selector(" ".join(words))
    except BusError:
        return
    assert truth(" ".join(words)) in (True, False, None)
