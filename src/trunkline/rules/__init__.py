"""Subscription rules: SQL filters and actions, and correlation filters. No I/O and no clock.

syntax       the grammar; `expressions`, `filters` and `actions` turn its trees into closures
facts        what a rule sees of a message
values       .NET's types; `operators`, `conversion` and `like` compute with them
correlation  the index of correlation filters
costing      the most that a rule can cost, in the units of `work`
table        a topic's compiled rules
router       which subscriptions get which copies
errors       a rule that is refused, and one that fails on a message
"""

from trunkline.rules.actions import ActionChanges
from trunkline.rules.costing import filter_cost
from trunkline.rules.errors import EvaluationError
from trunkline.rules.facts import Facts
from trunkline.rules.filters import compile_filter
from trunkline.rules.router import Match, Routed, Router, cursor_at, subscription_at, validate

__all__ = [
    "ActionChanges",
    "EvaluationError",
    "Facts",
    "Match",
    "Routed",
    "Router",
    "compile_filter",
    "cursor_at",
    "filter_cost",
    "subscription_at",
    "validate",
]
