"""Export, apply and export give the same text, for every setting and every kind of rule."""

import asyncio
import json
import tomllib
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.servicebus.strategies import text, values
from trunkline.amqp import types as amqp
from trunkline.model.admin.applying import declare, definition_of, rehearse
from trunkline.model.admin.draft import Draft
from trunkline.model.catalogue import Catalogue, Identity
from trunkline.servicebus import dotnet_values as dotnet
from trunkline.servicebus.entities import EntityDescription, Kind, settings_of, statuses_of
from trunkline.servicebus.rule_descriptions import (
    DEFAULT_RULE,
    BooleanFilter,
    CorrelationFilter,
    Rule,
    SqlAction,
    SqlFilter,
)
from trunkline.servicebus.settings import Type
from trunkline.topology import documents, emulator_json, fields, toml, wire
from trunkline.topology.definitions import Definition, Topology, Traits, by_path
from trunkline.topology.planning import make_plan

FORMATS = {
    "toml": (
        toml.write,
        lambda file: fields.validate(toml.File, tomllib.loads(file), toml.locate).manifest(),
    ),
    "emulator": (emulator_json.write, emulator_json.read),
}
# What only AMQP can put in a rule.
over_amqp = st.sampled_from(
    [
        amqp.Timestamp(1_700_000_000_123),
        amqp.Symbol("s"),
        amqp.Char("é"),
        amqp.Described(dotnet.TIMESPAN, 50_000_000),
        amqp.Described(dotnet.TIMESPAN, 50_000_001),
        amqp.Described(dotnet.DATETIME_OFFSET, dotnet.EPOCH_TICKS + 7),
        amqp.Described(dotnet.URI, "https://example.org/"),
        dotnet.encode_decimal(dotnet.Decimal("1.50")),
        dotnet.read_datetime("2030-01-31T00:00:00.1234567Z"),
        "\0\x1b\x7f",
    ]
)
any_value = values | over_amqp
parameters = st.fixed_dictionaries({"@a": any_value})
filters = st.one_of(
    st.builds(BooleanFilter, st.booleans()),
    st.builds(SqlFilter, st.sampled_from(["1=1", "1 = 0", "a = 'x\\\"\n'"])),
    st.builds(SqlFilter, st.just("a = @a"), parameters),
    st.builds(
        CorrelationFilter,
        *[st.sampled_from([None, None, "", "é\n"])] * 8,
        st.dictionaries(text, any_value, min_size=1, max_size=3),
    ),
)
actions = st.builds(SqlAction, st.just("SET b = @a"), parameters) | st.just(SqlAction("REMOVE b"))
rules = st.just([DEFAULT_RULE]) | st.lists(
    st.builds(Rule, st.sampled_from(["$Default", "a.b", "Z"]), filters, st.none() | actions),
    unique_by=lambda rule: rule.name,
)


def allowed(setting, kind):
    """From the table, so that a new setting is covered."""
    if setting.type is Type.FLAG:
        return st.booleans()
    if setting.type is Type.STATUS:
        return st.sampled_from(statuses_of(kind))
    if setting.type is Type.TARGET:
        return st.sampled_from([None, "target", "sb://host/Target"])
    if setting.type is Type.TEXT:
        return st.none() | text
    most = min(setting.range.most, 10**13)
    return st.just(setting.default) | st.integers(setting.range.least, most)


@st.composite
def entities(draw, path, kind):
    stated = {each.field: draw(allowed(each, kind)) for each in settings_of(kind)}
    if most := stated.get("retry_delay_max_ms"):
        stated["retry_delay_ms"] = min(stated["retry_delay_ms"] or most, most)
    own_rules = tuple(draw(rules)) if kind is Kind.SUBSCRIPTION else ()
    return Definition(path, EntityDescription(kind, **stated), own_rules)


namespaces = st.tuples(
    st.just(Definition("target", EntityDescription(Kind.QUEUE))),
    entities("shop/orders.eu", Kind.QUEUE),
    entities("Prices~1", Kind.TOPIC),
    entities("Prices~1/Subscriptions/a.b", Kind.SUBSCRIPTION),
    entities("till", Kind.HYBRID_CONNECTION),
)


def sent(entity):
    return wire.read_entity(json.loads(json.dumps(wire.entity_document(entity))))


async def applied(manifest, traits):
    """On an empty namespace, as the command and the server do it between them."""
    plan = make_plan(manifest, Topology(traits=traits))
    await rehearse(plan)
    puts = tuple(replace(each, after=sent(each.after)) for each in plan.puts)
    catalogue = Catalogue(Identity())
    draft = Draft(catalogue, 1)
    await declare(draft, replace(plan, puts=puts).manifest())
    catalogue.apply(draft.finish())
    return Topology(by_path(sent(definition_of(each)) for each in catalogue.entities()), (), traits)


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=40)
@given(namespaces, st.booleans())
def test_export_apply_and_export(name, definitions, premium):
    write, read = FORMATS[name]
    source = Topology(by_path(map(sent, definitions)))
    file = write(source)
    manifest = read(file)
    assert not manifest.remarks
    target = asyncio.run(applied(manifest, Traits(premium)))
    assert write(target) == file
    assert make_plan(manifest, target, prune=True).is_empty
    for each in definitions:
        made = target.find(each.path).description
        for setting in settings_of(each.kind):
            assert documents.value_of(made, setting) == documents.value_of(
                each.description, setting
            )
    if name == "toml":
        assert make_plan(manifest, Topology(by_path(definitions)), prune=True).is_empty


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("{ int = 5 }", amqp.Int(5)),
        ("{ Null = true }", None),
        ("5", 5),
        ("{ float = 1 }", amqp.Float(1)),
    ],
)
def test_a_value_may_name_its_type(written, value):
    file = f"topics.t.subscriptions.s.rules.r.correlation.properties.a = {written}"
    (rule,) = FORMATS["toml"][1](file).declarations[-1].rules
    assert repr(rule.filter.properties["a"]) == repr(value)


@pytest.mark.parametrize("form", FORMATS)
def test_an_empty_text_is_no_drift(form):
    write, read = FORMATS[form]
    empty, unset = (
        Topology(by_path([Definition("q", EntityDescription(Kind.QUEUE, user_metadata=each))]))
        for each in ("", None)
    )
    assert write(empty) == write(unset)
    assert make_plan(read(write(empty)), empty).is_empty
