import tracemalloc
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.servicebus.strategies import descriptions, rules, times
from trunkline.amqp.types import Timestamp
from trunkline.servicebus import atom
from trunkline.servicebus.atom_xml import read_duration_ms
from trunkline.servicebus.entities import EntityCounts, EntityDescription, Kind, Status
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.rule_descriptions import CorrelationFilter, Rule, SqlAction, SqlFilter

URL = "https://localhost/x?a=1&b=2"


def entry(markup, element="QueueDescription"):
    return (
        '<entry xmlns="http://www.w3.org/2005/Atom"><content type="application/xml">'
        f'<{element} xmlns:i="http://www.w3.org/2001/XMLSchema-instance">{markup}</{element}>'
        "</content></entry>"
    ).encode()


def rule_with(value):
    pair = f"<KeyValueOfstringanyType><Key>k</Key>{value}</KeyValueOfstringanyType>"
    markup = f'<Filter i:type="CorrelationFilter"><Properties>{pair}</Properties></Filter>'
    return entry(markup, "RuleDescription")


@given(descriptions, times, times)
def test_a_description_survives_a_request_and_a_response(description, created_ms, updated_ms):
    request = atom.parse_entity_request(atom.description_entry(description))
    assert EntityDescription(request.kind, **request.stated) == description
    record = atom.EntityReport("a<b", description, EntityCounts(), created_ms, updated_ms)
    written = atom.entity_entry(URL, "bus", record)
    assert atom.parse_entity(written.encode()) == record
    assert atom.parse_entity_feed(atom.feed(URL, "All", 1, [written], URL).encode()) == [record]


@given(rules)
def test_a_rule_keeps_its_text_and_the_types_of_its_values(rule):
    subscription = atom.description_entry(EntityDescription(Kind.SUBSCRIPTION), rule)
    for read in (
        atom.parse_rule_request(atom.rule_entry(rule)),
        atom.parse_rule(atom.stored_rule_entry(URL, "bus", rule).encode()),
        atom.parse_entity_request(subscription).rule,
    ):
        assert repr(read) == repr(rule)


@settings(max_examples=150)
@given(descriptions, rules, st.data())
def test_a_damaged_document_is_read_or_refused_but_never_crashes(description, rule, data):
    junk = st.sampled_from([b"", b"-", b"9" * 30, b"P", b"e999", b"<a/>", b"\xff", b"T", b"."])
    for document, parsers in (
        (atom.description_entry(description, rule), (atom.parse_entity_request, atom.parse_entity)),
        (atom.rule_entry(rule), (atom.parse_rule_request, atom.parse_rule_feed)),
    ):
        texts = [at + 1 for at, byte in enumerate(document) if byte in b'>"']
        start = data.draw(st.sampled_from(texts)) + data.draw(st.integers(0, 2))
        damaged = (
            document[:start] + data.draw(junk) + document[start + data.draw(st.integers(0, 2)) :]
        )
        for parse in parsers:
            with suppress(BusError):
                assert parse(damaged) is not None


def test_counts_and_availability_are_reported():
    counts = EntityCounts(5, 4, 3, 2, 1, size_bytes=99, accessed_ms=1234, limited=True)
    record = atom.EntityReport("q", EntityDescription(Kind.QUEUE), counts)
    written = atom.entity_entry(URL, "bus", record)
    assert "<MessageCount>15</MessageCount>" in written
    assert "<d2p1:ActiveMessageCount>5</d2p1:ActiveMessageCount>" in written
    assert "<EntityAvailabilityStatus>Limited<" in written
    assert atom.parse_entity(written.encode()).counts == counts


def test_our_own_fields_appear_only_when_set_or_cleared():
    plain = EntityDescription(Kind.QUEUE)
    delayed = EntityDescription(Kind.QUEUE, retry_delay_ms=1500)
    assert b"RetryDelay" not in atom.description_entry(plain)
    assert b"<RetryDelay>PT1.5S</RetryDelay>" in atom.description_entry(delayed)
    clearing = atom.parse_entity_request(atom.description_entry(plain, previous=delayed))
    assert clearing.stated["retry_delay_ms"] is None


@pytest.mark.parametrize(
    ("text", "expected_ms"),
    [
        ("PT1M", 60_000),
        ("P0Y0M1DT0H0M0.5S", 86_400_500),
        ("P1Y1M", 395 * 86_400_000),
        ("P10675199DT2H48M5.4775807S", None),
        ("P10675199DT2H48M5.477581S", None),
        ("PT256204778H48M5.4775807S", None),
    ],
)
def test_durations_as_the_sdks_write_them(text, expected_ms):
    assert read_duration_ms(text) == expected_ms


@pytest.mark.parametrize(
    ("document", "named"),
    [
        (b"", "not acceptable XML"),
        (b'<?xml version="1.0" encoding="nonesuch"?><entry/>', "not acceptable XML"),
        (b'<!DOCTYPE e [<!ENTITY a "b">]><entry>&a;</entry>', "DTD"),
        (b"<a>" * 30_000 + b"</a>" * 30_000, "Atom entry"),
        (entry("", "EventHubDescription"), "EventHubDescription"),
        (entry("<LockDuration>60</LockDuration>"), "LockDuration"),
        (entry(f"<LockDuration>P{'9' * 60}Y</LockDuration>"), "LockDuration"),
        (entry("<MaxDeliveryCount>1_0</MaxDeliveryCount>"), "MaxDeliveryCount"),
        (entry("<RequiresSession>yes</RequiresSession>"), "RequiresSession"),
        (entry("<Status>Deleting</Status>"), "Status"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_cause(document, named):
    with pytest.raises(BusError, match=named) as refusal:
        atom.parse_entity_request(document)
    assert refusal.value.fault is Fault.ARGUMENT


@pytest.mark.parametrize(
    "document",
    [
        entry(
            '<Filter i:type="Sql"><SqlExpression>a=1</SqlExpression></Filter>', "RuleDescription"
        ),
        entry("<Filter><SqlExpression>a=1</SqlExpression></Filter>", "RuleDescription"),
        entry("<Action><SqlExpression>SET a=1</SqlExpression></Action>", "RuleDescription"),
        rule_with('<Value i:type="x:short">40000</Value>'),
        rule_with('<Value i:type="x:float">1e300</Value>'),
        rule_with('<Value i:type="x:int"></Value>'),
        rule_with('<Value i:type="x:gYear">2000</Value>'),
        rule_with(""),
    ],
    ids=lambda _: "",
)
def test_a_rule_that_is_not_understood_is_never_taken_for_another(document):
    with pytest.raises(BusError):
        atom.parse_rule_request(document)


def test_an_int_too_large_for_its_label_is_a_long():
    rule = atom.parse_rule_request(rule_with('<Value i:type="d6p1:int">-3000000000</Value>'))
    assert rule.filter.properties == {"k": -3_000_000_000}


def test_a_rule_that_came_over_amqp_can_always_be_listed():
    properties = {"at": Timestamp(1000), "far": Timestamp(2**62)}
    rule = Rule("r", CorrelationFilter(label="a\0b", properties=properties), SqlAction("SET a=1"))
    read = atom.parse_rule(atom.stored_rule_entry(URL, "bus", rule).encode())
    assert read.filter.label == "a\ufffdb"
    assert read.filter.properties["at"] == datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)


def test_any_prefix_and_order_is_read():
    document = b"""<a:entry xmlns:a="http://www.w3.org/2005/Atom"><a:content>
      <s:RuleDescription xmlns:s="urn:s" xmlns:p4="http://www.w3.org/2001/XMLSchema-instance">
        <s:Name>r</s:Name><s:Action p4:nil="true"/>
        <s:Filter p4:type="s:SqlFilter"><s:Parameters/>
        <s:SqlExpression>a=1</s:SqlExpression></s:Filter>
      </s:RuleDescription></a:content></a:entry>"""
    assert atom.parse_rule_request(document) == Rule("r", SqlFilter("a=1"))


def test_azures_answers_to_a_client():
    assert (
        atom.parse_entity(atom.feed(URL, "Publicly Listed Services", 1, [], None).encode()) is None
    )
    assert atom.parse_entity(entry("<Status>Creating</Status>")).description.status is Status.ACTIVE
    error = atom.parse_error(409, atom.error_document(409, "a < b").encode())
    assert (error.fault, error.description) == (Fault.ALREADY_EXISTS, "a < b")
    assert atom.parse_error(502, b"<html><p>Bad gateway").fault.retryable


def test_a_long_namespace_is_not_copied_for_each_name():
    names = "".join(f'<n:e{number} n:a{number}=""/>' for number in range(2000))
    document = entry(f'<Other xmlns:n="{"u" * 50_000}">{names}</Other>')
    tracemalloc.start()
    try:
        assert atom.parse_entity_request(document).kind is Kind.QUEUE
        assert tracemalloc.get_traced_memory()[1] < 100 * len(document)
    finally:
        tracemalloc.stop()


def test_a_prefix_is_not_taken_for_an_attribute():
    value = '<Value xmlns:type="urn:a" type:nil="false" i:type="type:int">5</Value>'
    assert atom.parse_rule_request(rule_with(value)).filter.properties == {"k": 5}
