from datetime import datetime

import pytest

from trunkline.amqp.decoder import decode
from trunkline.amqp.encoder import encode
from trunkline.amqp.types import Described, Int, Symbol, Timestamp, UInt
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.rule_descriptions import (
    BooleanFilter,
    CorrelationFilter,
    Rule,
    SqlAction,
    SqlFilter,
)
from trunkline.servicebus.rule_encoding import decode_add_rule, encode_rule_entry

SQL = {"sql-filter": {"expression": "a = 1"}}
KEYS = "correlation-id message-id to reply-to label session-id reply-to-session-id content-type"
CORRELATION = CorrelationFilter(*KEYS.split(), properties={"n": 1.0})


def added(description):
    return decode_add_rule({"rule-name": "r", "rule-description": description})


def test_sql_rule():
    rule = added(SQL | {"sql-rule-action": {"expression": "SET b = 2"}})
    assert rule == Rule("r", SqlFilter("a = 1"), SqlAction("SET b = 2"))


@pytest.mark.parametrize("action", [None, {}, {"expression": None}, {"expression": ""}])
def test_empty_action_is_no_action(action):
    assert added(SQL | {"sql-rule-action": action}).action is None


def test_whole_number_from_javascript_becomes_an_int():
    rule = added({"correlation-filter": {"properties": {"n": UInt(7)}}})
    assert type(rule.filter.properties["n"]) is Int


def test_correlation_rule():
    given = {Symbol(key): key for key in KEYS.split()} | {"properties": {"n": 1.0}}
    assert added({"correlation-filter": given}).filter == CORRELATION
    sparse = {"label": "L", "to": None, "properties": None}
    assert added({"correlation-filter": sparse}).filter == CorrelationFilter(label="L")


@pytest.mark.parametrize(
    "description",
    [
        None,
        [],
        {},
        SQL | {"correlation-filter": {"label": "L"}},
        {"sql-filter": "a = 1"},
        {"sql-filter": {"expression": 1}},
        {"correlation-filter": {"properties": {1: 2}}},
        {"correlation-filter": {"properties": {"": 2}}},
        {"correlation-filter": {"properties": {"\0": 1, "\1": 2}}},
    ],
)
def test_malformed_request_is_refused(description):
    with pytest.raises(BusError) as caught:
        added(description)
    assert caught.value.fault is Fault.ARGUMENT


@pytest.mark.parametrize(
    ("wanted", "code", "fields"),
    [
        (SqlFilter("a = 1"), 0x1370000006, ["a = 1"]),
        (BooleanFilter(True), 0x1370000007, []),
        (BooleanFilter(False), 0x1370000008, []),
        (CORRELATION, 0x1370000009, [*KEYS.split(), {"n": 1.0}]),
        (
            CorrelationFilter(properties={"at": datetime(1970, 1, 2)}),
            0x1370000009,
            [*[None] * 8, {"at": 86_400_000}],
        ),
    ],
)
@pytest.mark.parametrize(
    ("action", "described"),
    [
        (None, Described(0x13700000005, [])),
        (SqlAction("REMOVE a"), Described(0x13700000006, ["REMOVE a"])),
    ],
)
def test_entry_of_enumerate_rules(wanted, code, fields, action, described):
    entry, _ = decode(encode(encode_rule_entry(Rule("r", wanted, action, created_ms=5))), 0)
    expected = [Described(code, fields), described, "r", 5]
    assert entry == {"rule-description": Described(0x13700000004, expected)}
    assert type(entry["rule-description"].value[3]) is Timestamp
