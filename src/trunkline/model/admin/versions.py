"""A *version* names what an entity or a rule is now, so that an edit can say what it is based on.

It is a digest, and so the same on every node, with nothing to store.
"""

import hashlib
import json
import re

from trunkline.model.catalogue import Entity
from trunkline.servicebus.entities import settings_of
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.rule_descriptions import Rule
from trunkline.servicebus.rule_json import plain_rule

VERSION = re.compile(r"v[0-9a-f]{16}")


def version_of(thing: Entity | Rule) -> str:
    """An entity's covers its settings and keys, but not its rules. One made anew has another."""
    if isinstance(thing, Rule):
        facts: object = plain_rule(thing)
    else:
        description = thing.description
        keys = [
            [key.name, key.listed_rights, key.primary_key, key.secondary_key]
            for key in description.authorization_rules
        ]
        settings = [getattr(description, each.field) for each in settings_of(thing.kind)]
        facts = [thing.id, settings, keys]
    return "v" + hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def require_version(thing: Entity | Rule, version: str | None) -> None:
    """None is for an edit that does not depend on what is there."""
    if version is not None and version != version_of(thing):
        what = f"The rule '{thing.name}'" if isinstance(thing, Rule) else f"'{thing.path}'"
        raise BusError(
            Fault.STALE, f"{what} was changed meanwhile, so nothing was done. Look at it again."
        )
