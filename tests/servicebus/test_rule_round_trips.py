"""A rule that is added over one protocol, stored, and read over the other."""

import uuid
from decimal import Decimal

import pytest

from tests.servicebus.test_atom import entry, rule_with
from trunkline.amqp import decoder, encoder
from trunkline.amqp import types as amqp
from trunkline.model.catalogue import Entity
from trunkline.servicebus import atom
from trunkline.servicebus import dotnet_values as dotnet
from trunkline.servicebus.entities import EntityDescription, Kind
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.rule_encoding import decode_add_rule, encode_rule_entry
from trunkline.storage.catalogue_encoding import decode_entity, encode_entity


def stored(rule):
    entity = Entity(2, "t/Subscriptions/s", EntityDescription(Kind.SUBSCRIPTION), (0,), 1, (rule,))
    return decode_entity(encode_entity(entity)).rules[0]


def added(description):
    request = {"rule-name": "r", "rule-description": description}
    return stored(decode_add_rule(decoder.decode(encoder.encode(request))[0]))


def put(kind, text):
    return stored(atom.parse_rule_request(rule_with(f'<Value i:type="x:{kind}">{text}</Value>')))


def listed_value(rule):
    return encode_rule_entry(rule)["rule-description"].value[0].value[-1]["k"]


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        *((True, "boolean"), ("text", "string"), (5, "long"), (amqp.Int(-5), "int")),
        *((amqp.UByte(5), "unsignedByte"), (1.5, "double"), (amqp.Float(1.5), "float")),
        *((amqp.Char("é"), "char"), (uuid.UUID(int=7), "guid"), (b"\xff", "base64Binary")),
        (amqp.Timestamp(1_700_000_000_123), "dateTime"),
        (dotnet.encode_decimal(Decimal("-12.50")), "decimal"),
        (amqp.Described(dotnet.TIMESPAN, 36_000_000_000), "duration"),
        (amqp.Described(dotnet.TIMESPAN, -(2**63) + 1), "duration"),
        (amqp.Described(dotnet.URI, "sb://host/"), "anyURI"),
    ],
    ids=repr,
)
def test_a_value_keeps_its_type_from_amqp_through_atom(value, kind):
    document = atom.rule_entry(added({"correlation-filter": {"properties": {"k": value}}}))
    assert f'type="d6p1:{kind}"' in document.decode()
    again = stored(atom.parse_rule_request(document)).filter.properties["k"]
    assert encoder.encode(dotnet.to_amqp(again)) == encoder.encode(value)


@pytest.mark.parametrize(
    ("kind", "text", "answer"),
    [
        ("dateTime", "2030-01-02T03:04:05.1234567Z", "2030-01-02T03:04:05.1234567Z"),
        ("dateTime", "2030-01-02T03:04:05.0000001+02:00", "2030-01-02T03:04:05.0000001+02:00"),
        ("dateTime", "9999-12-31T23:59:59.9999999", "9999-12-31T23:59:59.9999999"),
        ("duration", "P1DT1M0.1234567S", "P1DT60.1234567S"),
        ("duration", "-PT0.0000009S", "-P0DT0.0000009S"),
        ("duration", "P10675199DT2H48M5.4775807S", "P10675199DT10085.4775807S"),
    ],
)
def test_times_keep_their_seventh_decimal(kind, text, answer):
    assert f">{answer}<" in atom.rule_entry(put(kind, text)).decode()


def test_an_amqp_listing_has_no_value_that_dotnet_refuses():
    assert listed_value(put("duration", "-P2DT1H0.0000001S")) == "-2.01:00:00.0000001"
    assert listed_value(put("duration", "PT90S")) == "00:01:30"
    assert listed_value(put("anyURI", "sb://host/")) == "sb://host/"
    moment = amqp.Described(dotnet.DATETIME_OFFSET, dotnet.EPOCH_TICKS + 50_001)
    rule = added({"correlation-filter": {"properties": {"k": moment}}})
    assert encoder.encode(listed_value(rule)) == encoder.encode(amqp.Timestamp(5))
    assert b">1970-01-01T00:00:00.0050001Z<" in atom.rule_entry(rule)


@pytest.mark.parametrize(
    ("sql", "kind"), [("1=1", "TrueFilter"), ("1=0", "FalseFilter"), ("1=2", "SqlFilter")]
)
def test_a_filter_keeps_its_kind(sql, kind):
    rule = added({"sql-filter": {"expression": sql}})
    assert f'<Filter i:type="{kind}">' in atom.rule_entry(rule).decode()


def test_an_unknown_condition_does_not_widen_a_filter():
    with pytest.raises(BusError, match="unknown field 'subject'"):
        added({"correlation-filter": {"to": "a", "subject": "b"}})


@pytest.mark.parametrize(
    "markup",
    [
        '<Filter i:type="TrueFilter"><SqlExpression>a = 1</SqlExpression></Filter>',
        '<Action i:type="EmptyRuleAction"><SqlExpression>SET a = 1</SqlExpression></Action>',
    ],
)
def test_sql_that_would_never_run_is_refused(markup):
    with pytest.raises(BusError, match="SqlExpression"):
        atom.parse_rule_request(entry(markup, "RuleDescription"))
