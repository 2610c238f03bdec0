"""A plan as single requests to Azure's administration API.

Messages flow meanwhile, and any request may be the last. So a new subscription never has $Default
for a moment, new rules come before old ones go, and nothing is deleted until
all else is in place.
"""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from functools import partial

from trunkline.remote.administration import RemoteAdministration
from trunkline.servicebus.entities import Kind
from trunkline.servicebus.rule_descriptions import BooleanFilter, Rule
from trunkline.servicebus.sas import new_key
from trunkline.topology.definitions import Definition
from trunkline.topology.documents import same_rule
from trunkline.topology.planning import Plan

Request = tuple[str, Callable[[], Awaitable[object]]]  # with what it does, in words

_NOTHING_YET = Rule("none", BooleanFilter(False))


def steps(admin: RemoteAdministration, plan: Plan) -> Iterator[Request]:
    changed = [(each.before, _with_secrets(each.entity)) for each in plan.puts]
    # A target must exist before it is named, and two new queues may name each other.
    for index, (before, after) in enumerate(changed):
        if before is None and after.kind is not Kind.SUBSCRIPTION:
            bare = replace(after.description, forward_to=None, forward_dead_letters_to=None)
            yield f"create {after.path}", partial(admin.create, after.path, bare)
            changed[index] = replace(after, description=bare), after
    for before, after in changed:
        if before is None:
            # With its first rule, so that $Default never lets in what it should not.
            first = after.rules[0] if after.rules else _NOTHING_YET
            yield (
                f"create {after.path}",
                partial(admin.create, after.path, after.description, first),
            )
            before = replace(after, rules=(first,))
        if before.description != after.description:
            update = partial(admin.update, after.path, after.description, before.description)
            yield f"update {after.path}", update
        yield from _rule_steps(admin, before, after)
    for each in plan.deletions:
        yield f"delete {each.entity.path}", partial(admin.delete, each.entity.path)


def _rule_steps(
    admin: RemoteAdministration, before: Definition, after: Definition
) -> Iterator[Request]:
    path, others = after.path, {rule.name.lower(): rule for rule in before.rules}
    updates = []
    for rule in after.rules:
        former = others.pop(rule.name.lower(), None)
        if former is None:
            yield f"add the rule {rule.name} to {path}", partial(admin.add_rule, path, rule)
        elif not same_rule(former, replace(rule, name=former.name)):
            updates.append(rule)
    for rule in updates:
        yield f"update the rule {rule.name} of {path}", partial(admin.update_rule, path, rule)
    for rule in others.values():
        yield f"remove the rule {rule.name} of {path}", partial(admin.remove_rule, path, rule.name)


def _with_secrets(entity: Definition) -> Definition:
    """Azure makes none for a new key."""
    description = entity.description
    keys = tuple(
        replace(
            key,
            primary_key=key.primary_key or new_key(),
            secondary_key=key.secondary_key or new_key(),
        )
        for key in description.authorization_rules
    )
    return replace(entity, description=replace(description, authorization_rules=keys))
