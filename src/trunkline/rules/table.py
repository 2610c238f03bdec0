"""A topic's rules in compiled form. The table follows their changes one rule at a time."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import merge
from itertools import chain
from operator import attrgetter
from typing import Final

from trunkline.rules.actions import Statement, compile_action
from trunkline.rules.correlation import CorrelationIndex
from trunkline.rules.costing import rule_cost
from trunkline.rules.expressions import Predicate
from trunkline.rules.facts import Facts
from trunkline.rules.filters import compile_sql, constant_result
from trunkline.servicebus.rule_descriptions import CorrelationFilter, Rule, SqlFilter

_PARSE_WORK_PER_CHAR: Final = 5
_POSITION: Final = attrgetter("position")


class CompiledRule:
    def __init__(self, subscription: int, rule: Rule) -> None:
        self.subscription = subscription
        self.rule = rule
        self.position = 0  # among its subscription's rules
        self.predicate: Predicate | None = None
        self.statements: list[Statement] = []
        self.parsed_chars = 0
        if isinstance(rule.filter, SqlFilter) and constant_result(rule.filter) is None:
            self.predicate = compile_sql(rule.filter)
            self.parsed_chars += len(rule.filter.expression)
        if rule.action is not None:
            self.statements = compile_action(rule.action)
            self.parsed_chars += len(rule.action.expression)
        self.cost = rule_cost(rule)


class RuleTable:
    def __init__(self) -> None:
        self._given: dict[int, Sequence[Rule]] = {}
        self._stale: dict[int, None] = {}  # subscriptions whose compiled rules are out of date
        self._building: Iterator[int] | None = None
        self._compiled: dict[int, list[CompiledRule]] = {}
        self._index: CorrelationIndex[CompiledRule] = CorrelationIndex()
        self._unindexed: dict[int, list[CompiledRule]] = {}
        self._unindexed_ids: list[int] = []  # the keys of `_unindexed`, ascending

    @property
    def is_built(self) -> bool:
        return self._building is None

    def update(self, subscriptions: Mapping[int, Sequence[Rule]]) -> None:
        before, self._given = self._given, dict(subscriptions)
        for subscription in before.keys() | self._given.keys():
            rules = self._given.get(subscription, ())
            if rules is not before.get(subscription):
                self._stale[subscription] = None
        if self._stale and self._building is None:
            self._building = self._rebuild()

    def build(self, budget: float) -> int:
        """Compiles until the table is built or `budget` is spent. Returns the work."""
        work = 0
        for step in self._building or ():
            work += step
            if work >= budget:
                return work
        self._building = None
        return work

    def candidates(
        self, facts: Facts, start: int, position: int
    ) -> tuple[Iterator[CompiledRule], int]:
        """The rules that may match, from this subscription and position on, and the work so far."""
        found, work = self._index.matching(facts)
        ids = self._unindexed_ids[bisect_left(self._unindexed_ids, start) :]
        indexed: dict[int, list[CompiledRule]] = {}
        for rule in found:
            if rule.subscription >= start:
                indexed.setdefault(rule.subscription, []).append(rule)
        if indexed:
            ids = sorted(indexed.keys() | ids)

        def rules_of(subscription: int) -> Iterable[CompiledRule]:
            rules: Iterable[CompiledRule] = self._unindexed.get(subscription, ())
            if subscription == start and position:
                rules = _from(self._unindexed.get(subscription, []), position)
            if subscription not in indexed:
                return rules
            matching = sorted(indexed[subscription], key=_POSITION)
            if subscription == start and position:
                return merge(rules, _from(matching, position), key=_POSITION)
            return merge(rules, matching, key=_POSITION) if rules else matching

        return chain.from_iterable(map(rules_of, ids)), work + len(found) // 2 + len(ids) // 64

    def _rebuild(self) -> Iterator[int]:
        while self._stale:
            subscription, _ = self._stale.popitem()
            yield from self._replace(subscription, self._given.get(subscription, ()))

    def _replace(self, subscription: int, rules: Sequence[Rule]) -> Iterator[int]:
        # By identity, since rules that differ only in a value's type are equal.
        old = {id(each.rule): each for each in self._compiled.pop(subscription, ())}
        compiled: list[CompiledRule] = []
        for rule in rules:
            work = 1
            if constant_result(rule.filter) is not False:
                each = old.pop(id(rule), None)
                if each is None:
                    each = CompiledRule(subscription, rule)
                    work = self._add(each)
                each.position = len(compiled)
                compiled.append(each)
            yield work
        for each in old.values():
            yield self._remove(each)
        if compiled:
            self._compiled[subscription] = compiled
        if self._unindexed.pop(subscription, None):
            del self._unindexed_ids[bisect_left(self._unindexed_ids, subscription)]
        rest = [each for each in compiled if not isinstance(each.rule.filter, CorrelationFilter)]
        if rest:
            self._unindexed[subscription] = rest
            insort(self._unindexed_ids, subscription)
        yield 3

    def _add(self, rule: CompiledRule) -> int:
        work = 5 + _PARSE_WORK_PER_CHAR * rule.parsed_chars
        if isinstance(rule.rule.filter, CorrelationFilter):
            work += self._index.add(rule.rule.filter, rule)
        return work

    def _remove(self, rule: CompiledRule) -> int:
        if isinstance(rule.rule.filter, CorrelationFilter):
            return self._index.remove(rule.rule.filter, rule)
        return 1


def _from(rules: list[CompiledRule], position: int) -> Iterable[CompiledRule]:
    return map(rules.__getitem__, range(bisect_left(rules, position, key=_POSITION), len(rules)))
