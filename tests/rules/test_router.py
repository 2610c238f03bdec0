import sys
from dataclasses import replace
from datetime import datetime

import pytest

from tests.rules.support import GUID, NOW_MS, ONE_AND_A_HALF, facts, moment_with_offset
from trunkline.amqp.types import Int, Symbol, Timestamp
from trunkline.rules.actions import ActionChanges
from trunkline.rules.filters import compile_filter
from trunkline.rules.router import Router, cursor_at
from trunkline.rules.table import Match
from trunkline.servicebus.rule_descriptions import (
    DEFAULT_RULE,
    BooleanFilter,
    CorrelationFilter,
    Rule,
    SqlAction,
    SqlFilter,
)

RED = SqlFilter("color = 'red'")
NEVER = Rule("never", BooleanFilter(False), SqlAction("SET a = 1"))


def test_one_copy_for_each_action_and_one_for_all_plain_rules():
    rules = [
        Rule("first", RED, SqlAction("SET a = 1; REMOVE color")),
        Rule("plain", RED),
        Rule("also plain", CorrelationFilter(properties={"color": "red"})),
        Rule("second", CorrelationFilter(label="L"), SqlAction("SET b = a")),
        Rule("blue", SqlFilter("color = 'blue'"), SqlAction("SET c = 1")),
    ]
    router = Router({5: rules, 6: [], 7: [NEVER], 8: [DEFAULT_RULE]})
    assert router.route(facts({"color": "red"}, subject="L")) == [
        Match(5, ActionChanges(application={"RuleName": "first", "a": 1}, removed=["color"])),
        Match(5),
        Match(5, ActionChanges(application={"RuleName": "second", "b": None})),
        Match(8),
    ]


def test_failing_filter_affects_only_its_own_rule():
    broken = Rule("broken", SqlFilter("1 / 0 = 1"), SqlAction("SET a = 1"))
    assert Router({1: [DEFAULT_RULE, broken], 2: [DEFAULT_RULE]}).route(facts()) == [
        Match(1),
        Match(
            1,
            ActionChanges(application={"DeadLetterSource": "FilteringEngine"}),
            ("FilterException", "Attempted to divide by zero."),
        ),
        Match(2),
    ]


@pytest.mark.parametrize(
    ("subscriptions", "expected"),
    [
        ({}, []),
        ({1: [DEFAULT_RULE], 2: [], 3: [NEVER], 4: [Rule("no", SqlFilter("1=0"))]}, [1]),
        ({1: [DEFAULT_RULE, Rule("yes", SqlFilter("1=1"))], 2: [DEFAULT_RULE]}, [1, 2]),
        ({1: [DEFAULT_RULE], 2: [Rule("r", RED)]}, None),
        ({1: [DEFAULT_RULE, Rule("might fail", RED)]}, None),
        ({1: [Rule("r", CorrelationFilter(label="L"))]}, None),
        ({1: [Rule("r", BooleanFilter(True), SqlAction("SET a = 1"))]}, None),
    ],
)
def test_unconditional(subscriptions, expected):
    router = Router(subscriptions)
    if expected is None:
        assert router.unconditional is None
    else:
        assert router.unconditional == router.route(facts()) == [Match(each) for each in expected]


FIELDS = {
    "correlation_id": "correlation_id",
    "message_id": "message_id",
    "to": "to",
    "reply_to": "reply_to",
    "label": "subject",
    "session_id": "group_id",
    "reply_to_session_id": "reply_to_group_id",
    "content_type": "content_type",
}


@pytest.mark.parametrize("name", FIELDS)
def test_correlation_field(name):
    matches = compile_filter(CorrelationFilter(**{name: "a"}))
    assert [field for field in FIELDS.values() if matches(facts(**{field: "a"}))] == [FIELDS[name]]
    assert not matches(facts(**{FIELDS[name]: "A"}))
    assert not matches(facts({name.replace("_", ""): "a"}))


@pytest.mark.parametrize(
    ("wanted", "sent", "expected"),
    [
        ("a", Symbol("a"), True),
        ("a", "A", False),
        (7.0, Int(7), True),
        (1.5, ONE_AND_A_HALF, True),
        ("7", 7, False),
        (1, True, False),
        (True, True, True),
        (NOW_MS, Timestamp(NOW_MS), False),
        (Timestamp(NOW_MS), moment_with_offset(NOW_MS), True),
        (datetime(1970, 1, 1, 0, 0, 1), Timestamp(1000), True),
        (GUID, GUID, True),
        (None, None, True),
        ("a", ["a"], False),
    ],
)
def test_correlation_property(wanted, sent, expected):
    matches = compile_filter(CorrelationFilter(properties={"Name": wanted}))
    assert matches(facts({"NAME": sent})) is expected
    assert not matches(facts())


def cost_of_routing(router, seen):
    """Counted in work and in calls, since time would depend on the machine's load."""
    router.route(seen)
    calls = []
    sys.setprofile(lambda *event: calls.append(None))
    try:
        routed = router.route_from(seen, 0, 10**9)
    finally:
        sys.setprofile(None)
    return routed.matches, len(calls), routed.work


@pytest.mark.parametrize(
    "wanted",
    [
        lambda n: CorrelationFilter(label=f"L{n}"),
        lambda n: CorrelationFilter(label="L1", properties={"row": n % 45, "column": n // 45}),
        lambda n: CorrelationFilter(properties={f"name{n}": True}),
        lambda n: SqlFilter(f"row = {n}"),
        lambda n: SqlFilter("@label = sys.Label", {"@label": f"L{n}"}),
        lambda n: SqlFilter(f"row IN ({n}, -{n + 1}) OR name{n} = FALSE"),
        lambda n: SqlFilter(f"path LIKE 'eu/{n}/%'"),
        lambda n: SqlFilter(f"column >= 0 AND sys.Label = 'L1' AND row = {n} AND no IS NULL"),
    ],
    ids=["by label", "grid", "a property each", "=", "parameter", "IN", "prefix", "AND"],
)
def test_subscriptions_that_do_not_match_cost_nothing(wanted):
    seen = facts({"row": 1, "column": 0, "name1": True, "path": "eu/1/x"}, subject="L1")
    few, many = (
        cost_of_routing(Router({n: [Rule("r", wanted(n))] for n in range(count)}), seen)
        for count in (10, 2000)
    )
    assert few[0] == many[0] == [Match(1)]
    assert many[1] < 2 * few[1]
    assert many[2] < 2 * few[2]


def mixed(count):
    kinds = [
        [DEFAULT_RULE],
        [Rule("sql", RED), Rule("indexed", CorrelationFilter(label="L"), SqlAction("SET a = 1"))],
        [Rule("indexed", CorrelationFilter(label="L")), Rule("sql", RED, SqlAction("SET a = 2"))],
        [Rule("other", CorrelationFilter(label="M"))],
        [NEVER],
    ]
    return {n: list(kinds[n % len(kinds)]) for n in range(count, 0, -1)}


def in_pieces(router, seen, budget):
    pieces = [router.route_from(seen, 0, budget)]
    while pieces[-1].resume is not None:
        pieces.append(router.route_from(seen, pieces[-1].resume, budget))
    return pieces


@pytest.mark.parametrize("budget", [0, 50, 1000])
def test_pieces_add_up_to_the_whole(budget):
    seen = facts({"color": "red"}, subject="L")
    kinds = [rule for rules in mixed(5).values() for rule in rules]
    subscriptions = mixed(100) | {7: [replace(rule) for rule in kinds * 40], 9: kinds[::-1]}
    pieces = in_pieces(Router(subscriptions), seen, budget)
    assert [match for each in pieces for match in each.matches] == Router(subscriptions).route(seen)
    assert max(each.work for each in pieces) < budget + 500


def test_one_subscriptions_rules_are_split_and_make_one_plain_copy():
    rules = [Rule(f"r{n}", SqlFilter(f"kind LIKE '%Type{n % 100}%'")) for n in range(2000)]
    router = Router({1: rules, 2: [DEFAULT_RULE]})
    seen = facts({"kind": "Shop.Type7"})
    router.route(seen)
    pieces = in_pieces(router, seen, 1000)
    assert [match for each in pieces for match in each.matches] == [Match(1), Match(2)]
    assert len(pieces) > 5
    assert max(each.work for each in pieces) < 1100


def test_a_change_compiles_only_what_is_new():
    seen = facts({"color": "red"}, subject="L")
    subscriptions = mixed(500)
    router = Router(subscriptions)
    first = router.route_from(seen, cursor_at(501), 10**9).work
    subscriptions[1] = [*subscriptions[1][1:], Rule("new", RED, SqlAction("SET b = 1"))]
    del subscriptions[2], subscriptions[3]
    router.update(subscriptions)
    assert router.route_from(seen, cursor_at(501), 10**9).work < first / 20
    assert router.route(seen) == Router(subscriptions).route(seen)


def test_a_change_while_the_table_is_half_built():
    seen = facts({"color": "red"}, subject="L")
    router = Router(mixed(20))
    for count in (30, 5, 12):
        assert router.route_from(seen, 0, 100).resume == 0
        router.update(mixed(count))
    assert router.route(seen) == Router(mixed(12)).route(seen)


def test_a_failure_to_compile_leaves_no_rule_out(monkeypatch):
    def fail(*_):
        raise MemoryError

    seen = facts({"color": "red"}, subject="L")
    subscriptions = mixed(20) | {10: [Rule("new", SqlFilter("color <> 'never compiled'"))]}
    router = Router(subscriptions)
    with monkeypatch.context() as patch:
        patch.setattr("trunkline.rules.syntax.parse", fail)
        for _ in range(2):
            with pytest.raises(MemoryError):
                router.route(seen)
    assert router.route(seen) == Router(subscriptions).route(seen)
