"""What the target needs before any message moves.

An entity that the target has keeps its settings and rules, so that a run undoes neither an `apply`
nor what was changed to let the next run succeed. It gets the source's keys until the first run
has begun on it, so that none comes back once it has been revoked.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from trunkline.servicebus.addresses import resource_path
from trunkline.servicebus.entities import settings_of
from trunkline.servicebus.errors import BusError, Fault
from trunkline.topology import documents
from trunkline.topology.declarations import Declaration, Manifest
from trunkline.topology.definitions import Definition, Topology
from trunkline.topology.planning import Plan, declaring, make_plan

_FORWARDS = ("forward_to", "forward_dead_letters_to")


def check_fit(entity: Definition, present: Definition) -> None:
    if present.kind is not entity.kind:
        problem = f"a {entity.kind} at the source and a {present.kind} at the target"
    elif present.description.requires_session != entity.description.requires_session:
        problem = "one with sessions on one side only"
    else:
        return
    raise BusError(Fault.NOT_ALLOWED, f"'{entity.path}' is {problem}. Delete it at the target.")


def plan_for(source: Topology, target: Topology, begun: Collection[str]) -> Plan:
    """`begun` has the source's paths of the entities that an earlier run has begun on."""
    declarations, remarks = [], []
    entities = documents.exported(source)
    paths = {each.path.lower() for each in entities}
    for entity in entities:
        present, keys = target.find(entity.path), entity.description.authorization_rules
        if (present or entity).description.auto_delete_on_idle_ms:
            remarks.append(f"Start its applications in time: {entity.path} is deleted when idle.")
        if present is None:
            for name in _FORWARDS:
                to = getattr(entity.description, name)
                if to and resource_path(to).lower() not in paths:
                    remarks.append(f"Not copied: {name} of {entity.path}, as {to} is not there.")
                    cleared: dict[str, None] = {name: None}
                    description = replace(entity.description, **cleared)  # type: ignore[arg-type]
                    entity = replace(entity, description=description)
            declarations.append(declaring(entity))
            continue
        if keys and entity.path not in begun:
            declarations.append(
                Declaration(entity.path, entity.path, entity.kind, None, None, keys)
            )
        if names := list(_differences(entity, present, entity.path in begun)):
            remarks.append(f"Kept as the target has them: {', '.join(names)} of {entity.path}.")
    if left_out := len(source.entities) - len(entities):
        remarks.append(f"Left out, with their messages: {left_out:,} of federation's entities.")
    plan = make_plan(Manifest(tuple(declarations)), target)
    return replace(plan, remarks=(*plan.remarks, *remarks))


def _differences(entity: Definition, present: Definition, with_keys: bool) -> Iterator[str]:
    one, other = entity.description, present.description
    for setting in settings_of(entity.kind):
        if documents.value_of(one, setting) != documents.value_of(other, setting):
            yield setting.name
    if documents.rules_document(entity.rules) != documents.rules_document(present.rules):
        yield "the rules"
    own, theirs = (
        {(key.name, key.rights, key.primary_key, key.secondary_key) for key in each}
        for each in (one.authorization_rules, other.authorization_rules)
    )
    if with_keys and own - theirs:
        yield "the keys"
