"""A change to one rule of many does its work for that one."""

import json

from trunkline.servicebus.entities import EntityDescription, Kind
from trunkline.servicebus.rule_descriptions import CorrelationFilter, Rule, SqlFilter
from trunkline.servicebus.rule_json import plain_rule
from trunkline.storage import catalogue_rules
from trunkline.storage.catalogue_rules import decode_rules, encode_rules

SUB = "t/Subscriptions/s"


async def test_adding_a_rule_does_not_encode_the_others(node, open_node, monkeypatch):
    rules = [Rule(f"r{number}", CorrelationFilter(label="x")) for number in range(100)]
    await node.admin.create("t", EntityDescription(Kind.TOPIC))
    await node.admin.edit(
        lambda draft: draft.create(SUB, EntityDescription(Kind.SUBSCRIPTION), rules)
    )
    other = await open_node()
    before = other.catalogue.find(SUB).rules
    touched = []
    monkeypatch.setattr(
        catalogue_rules, "plain_rule", lambda rule: touched.append(rule.name) or plain_rule(rule)
    )
    await node.admin.add_rule(SUB, Rule("new", SqlFilter("a = 1")))
    await other.administration.refresh()
    *kept, new = other.catalogue.find(SUB).rules
    assert (touched, new.name) == (["new"], "new")
    assert all(one is same for one, same in zip(before, kept, strict=True))


def test_text_that_looks_like_the_start_of_a_rule_is_none():
    mimic = '},{"name":"x'
    rules = (
        Rule("a", SqlFilter(mimic, {"name": mimic})),
        Rule("b", CorrelationFilter(label=mimic, properties={"name": "x", mimic: 1})),
    )
    text = json.dumps([plain_rule(rule) for rule in rules], separators=(",", ":"))
    assert decode_rules(text) == rules
    assert encode_rules(rules) == text
