"""A *version* names what an entity, rule or key is now. An edit says which it is based on.

It is a digest, and so the same on every node, with nothing to store.
"""

import hashlib
import json
import re

from trunkline.model.catalogue import Entity
from trunkline.servicebus.entities import AuthorizationRule, settings_of
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.rule_descriptions import Rule
from trunkline.servicebus.rule_json import plain_rule

VERSION = re.compile(r"v[0-9a-f]{16}")

Versioned = Entity | Rule | AuthorizationRule


def version_of(thing: Versioned) -> str:
    facts = json.dumps(_facts(thing), sort_keys=True)
    return "v" + hashlib.sha256(facts.encode()).hexdigest()[:16]


def require_version(thing: Versioned, version: str | None) -> None:
    """None is for an edit that does not depend on what is there."""
    if version is not None and version != version_of(thing):
        name = thing.path if isinstance(thing, Entity) else thing.name
        raise BusError(
            Fault.STALE, f"'{name}' was changed meanwhile, so nothing was done. Look at it again."
        )


def _facts(thing: Versioned) -> object:
    """An entity's are its settings and keys, but not its rules. One made anew has another id."""
    if isinstance(thing, Rule):
        return plain_rule(thing)
    if isinstance(thing, AuthorizationRule):
        powers = [thing.listed_rights, thing.messages_per_second]
        return [thing.name, *powers, thing.primary_key, thing.secondary_key]
    settings = [getattr(thing.description, each.field) for each in settings_of(thing.kind)]
    return [thing.id, settings, [_facts(key) for key in thing.description.authorization_rules]]
