"""Entities and keys as JSON, between `trunkline apply` and a server.

Settings and rules have the names and forms of the TOML file, so one reader checks both.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field

from trunkline.servicebus.entities import AuthorizationRule, Kind, Right, new_description
from trunkline.servicebus.validation import Location, dotted
from trunkline.topology import documents, fields
from trunkline.topology.definitions import Definition
from trunkline.topology.documents import Document


class _Key(fields.ConfigTable):
    name: str
    rights: frozenset[Right]
    primary_key: str = ""
    secondary_key: str = ""

    def as_key(self) -> AuthorizationRule:
        return AuthorizationRule(self.name, self.rights, self.primary_key, self.secondary_key)


class _Entity(fields.ConfigTable):
    path: str
    kind: Annotated[Kind, fields.one_of(*Kind)]
    settings: dict[str, Any] = Field(default_factory=dict)
    rules: dict[str, Any] = Field(default_factory=dict)
    keys: list[_Key] = Field(default_factory=list)
    maker: str | None = None
    mirrored: bool = False
    id: int | None = None  # tells it from an earlier one of its name


class Stamp:
    """A digest of all that a plan rests on. Client and server add the same documents in turn."""

    def __init__(self, keys: list[Document]) -> None:
        self._digest = hashlib.sha256(json.dumps(keys).encode())

    def add(self, entity: Document) -> None:
        self._digest.update(json.dumps(entity).encode())

    def __str__(self) -> str:
        return self._digest.hexdigest()


def entity_document(entity: Definition) -> Document:
    description = entity.description
    settings = documents.unusual_settings(description)
    document = {
        "path": entity.path,
        "kind": entity.kind,
        "settings": {each.name: documents.spelt(description, each) for each in settings},
        "rules": documents.rules_document(entity.rules),
        "keys": [
            key_document(key) | {"primary_key": key.primary_key, "secondary_key": key.secondary_key}
            for key in description.authorization_rules
        ],
        "maker": entity.maker,
        "mirrored": entity.is_mirrored,
    }
    return {name: value for name, value in document.items() if value}


def read_entity(document: object) -> Definition:
    entity = fields.validate(_Entity, document, _locate)

    def locate(location: Location) -> str:
        return f"{entity.path[:300]}: {_locate(location)}".removesuffix(": ")

    stated = fields.validate(fields.ENTITY_FIELDS[entity.kind], entity.settings, locate).stated()
    stated["authorization_rules"] = tuple(key.as_key() for key in entity.keys)
    rules = tuple(
        fields.validate(fields.RuleFields, rule, locate).named(name)
        for name, rule in entity.rules.items()
    )
    description = new_description(entity.kind, stated)
    return Definition(entity.path, description, rules, entity.maker, entity.mirrored)


def key_document(key: AuthorizationRule) -> Document:
    """Without its secrets."""
    return {"name": key.name, "rights": sorted(key.rights)}


def read_keys(given: Iterable[object]) -> tuple[AuthorizationRule, ...]:
    return tuple(fields.validate(_Key, each, _locate).as_key() for each in given)


def _locate(location: Location) -> str:
    return dotted(location).lstrip(".")
