"""Which subscriptions of a topic get a copy of a message, and what each copy looks like.

A subscription gets one copy for each matching rule that has an action, one in all for its matching
rules that have none, and one failed copy for each rule that fails on the message.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from trunkline.rules.actions import Changes, Draft, Statement, compile_action
from trunkline.rules.correlation import CorrelationIndex
from trunkline.rules.errors import EvaluationError
from trunkline.rules.expressions import Predicate
from trunkline.rules.facts import Facts, View
from trunkline.rules.filters import compile_filter, compile_sql, constant_result
from trunkline.servicebus.rule_descriptions import CorrelationFilter, Rule, SqlFilter

FILTER_FAILED: Final = "FilterException"
ACTION_FAILED: Final = "RuleActionException"


@dataclass(frozen=True)
class Match:
    """One copy. With a `failure` (reason, description) it is to be dead-lettered or dropped."""

    subscription: int
    changes: Changes | None = None
    failure: tuple[str, str] | None = None


def validate(rule: Rule) -> None:
    """Raises BusError with Azure's text if the rule's filter or action is invalid."""
    compile_filter(rule.filter)
    if rule.action is not None:
        compile_action(rule.action)


class Router:
    """Routes by the valid rules of one topic, given by subscription id.

    `unconditional` lists the subscriptions that get a plain copy of every message, if no rule has
    to see the message. Otherwise it is None.
    """

    def __init__(self, subscriptions: Mapping[int, Sequence[Rule]]) -> None:
        self._subscriptions = dict(subscriptions)
        self.unconditional = _unconditional(subscriptions)
        # Built for the first message, so that adding rules one by one builds no table for each.
        self._table: _Table | None = None

    def route(self, facts: Facts) -> list[Match]:
        """The copies, in the order of the subscriptions and then of their rules."""
        if self._table is None:
            self._table = _Table(self._subscriptions)
        table = self._table
        view = View(facts)
        matches = []
        has_plain_copy: set[int] = set()
        for position in sorted(table.unindexed + table.index.matching(facts)):
            rule = table.rules[position]
            subscription = rule.plain.subscription
            try:
                if rule.predicate is not None and rule.predicate(view) is not True:
                    continue
            except EvaluationError as error:
                matches.append(_failed(subscription, Draft(facts), FILTER_FAILED, error))
                continue
            if rule.statements:
                matches.append(rule.act(facts))
            elif subscription not in has_plain_copy:
                has_plain_copy.add(subscription)
                matches.append(rule.plain)
        return matches


class _CompiledRule:
    def __init__(self, subscription: int, rule: Rule) -> None:
        self.name = rule.name
        self.plain = Match(subscription)
        self.predicate: Predicate | None = None
        if isinstance(rule.filter, SqlFilter) and constant_result(rule.filter) is None:
            self.predicate = compile_sql(rule.filter)
        self.statements: list[Statement] = compile_action(rule.action) if rule.action else []

    def act(self, facts: Facts) -> Match:
        draft = Draft(facts)
        draft.put("RuleName", self.name)
        try:
            for statement in self.statements:
                statement(draft)
        except EvaluationError as error:
            return _failed(self.plain.subscription, draft, ACTION_FAILED, error)
        return Match(self.plain.subscription, draft.changes)


class _Table:
    """Every rule that can match. The index and `unindexed` hold positions in `rules`."""

    def __init__(self, subscriptions: Mapping[int, Sequence[Rule]]) -> None:
        self.rules: list[_CompiledRule] = []
        self.index = CorrelationIndex()
        self.unindexed: list[int] = []
        for subscription, rules in subscriptions.items():
            for rule in rules:
                if constant_result(rule.filter) is False:
                    continue
                if isinstance(rule.filter, CorrelationFilter):
                    self.index.add(rule.filter, len(self.rules))
                else:
                    self.unindexed.append(len(self.rules))
                self.rules.append(_CompiledRule(subscription, rule))


def _unconditional(subscriptions: Mapping[int, Sequence[Rule]]) -> list[int] | None:
    receivers: dict[int, None] = {}
    for subscription, rules in subscriptions.items():
        for rule in rules:
            result = constant_result(rule.filter)
            if result is None or (result and rule.action is not None):
                return None
            if result:
                receivers[subscription] = None
    return list(receivers)


def _failed(subscription: int, draft: Draft, reason: str, error: EvaluationError) -> Match:
    draft.put("DeadLetterSource", "FilteringEngine")
    return Match(subscription, draft.changes, (reason, str(error)))
