"""Reads a mirror's items from the catalogue, and writes those that a runner has merged."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from trunkline.model.admin.draft import Draft
from trunkline.model.admin.entity_checks import invalid
from trunkline.model.admin.histories import histories_in, history_of, holder_of, key_values
from trunkline.model.catalogue import Catalogue, Entity
from trunkline.servicebus.catalogue_items import (
    KEY_MARK,
    UNRECORDED,
    EntityValue,
    History,
    Item,
    KeyValue,
    is_key,
    key_item,
)
from trunkline.servicebus.entities import SETTINGS, AuthorizationRule, EntityDescription
from trunkline.servicebus.mirroring import WHOLE
from trunkline.servicebus.rule_descriptions import Rule
from trunkline.servicebus.rule_json import plain_rule, rule_from


class _PlainRule(msgspec.Struct):
    """The types that `rule_from` takes on trust."""

    name: str
    matches: bool = False
    sql: tuple[str, dict[str, Any]] | None = None
    correlation: dict[str, str | dict[str, Any]] | None = None
    action: tuple[str, dict[str, Any]] | None = None


class MirroredItems:
    """Those in one scope, which is mirrored both ways."""

    def __init__(self, catalogue: Catalogue, scope: Entity) -> None:
        self._catalogue = catalogue
        self._scope = scope
        self._root = None if scope.path.lower() == WHOLE else scope.path.lower()

    def covers(self, name: str) -> bool:
        root = name.partition(KEY_MARK)[0].partition("/subscriptions/")[0]
        return self._root in (None, root) and self._holder(name) is not None

    def names(self) -> Iterator[str]:
        """Some come twice, and some are not covered."""
        catalogue, scope = self._catalogue, self._scope
        entities = [scope, *catalogue.subscriptions(scope.id)]
        if self._root is None:
            entities = list(catalogue.entities())
            yield from (key_item("", key.name) for key in catalogue.keys)
        for entity in entities:
            yield entity.path.lower()
            for key in entity.description.authorization_rules:
                yield key_item(entity.path, key.name)
        yield from histories_in(self._holder(self._root or KEY_MARK) or scope)

    def history(self, name: str) -> History | None:
        holder = self._holder(name)
        entity = None if is_key(name) else self._catalogue.find(name)
        return history_of(name, self._exists(name), entity, holder) if holder else None

    def head(self, name: str) -> str | None:
        if history := self.history(name):
            return history.head
        return UNRECORDED if self._exists(name) else None

    def item(self, name: str) -> Item:
        if is_key(name):
            return Item(name, self.history(name), self._key(name))
        entity = self._catalogue.find(name)
        return Item(name, self.history(name), _value_of(entity) if entity else None)

    def _holder(self, name: str) -> Entity | None:
        return holder_of(name, self._catalogue.find)

    def _exists(self, name: str) -> bool:
        return (self._key(name) if is_key(name) else self._catalogue.find(name)) is not None

    def _key(self, name: str) -> KeyValue | None:
        path, _, key_name = name.partition(KEY_MARK)
        entity = self._catalogue.find(path)
        keys = entity.description.authorization_rules if entity else ()
        named = [k for k in (keys if path else self._catalogue.keys) if k.name.lower() == key_name]
        return key_values(path, named).get(name)


def _value_of(entity: Entity) -> EntityValue:
    own = {"authorization_rules": (), "spellings": None, "closed_until_ms": None}
    settings = vars(entity.description) | own
    rules = tuple(plain_rule(rule) | {"created_ms": 0} for rule in entity.rules)
    return EntityValue(entity.path, settings, rules)


def check_item(item: Item) -> History:
    """For one that came over the wire."""
    value, history = item.value, item.history
    if history is None or (value is None) != bool(history.deleted_ms):
        raise invalid("An item needs a history, and a value unless it is deleted.")
    if isinstance(value, KeyValue):
        name = key_item(item.name.partition(KEY_MARK)[0], value.name)
    else:
        name = value.path.lower() if value else item.name
    if name != item.name or (isinstance(value, EntityValue) and is_key(name)):
        raise invalid("An item's value has another name than the item.")
    return history


def description_of(value: EntityValue) -> EntityDescription:
    if unknown := value.settings.keys() - EntityDescription.__dataclass_fields__.keys():
        raise invalid(f"This version of Trunkline has no setting {min(unknown)[:80]!r}.")
    try:
        description = msgspec.convert(value.settings, EntityDescription)
    except msgspec.ValidationError as error:
        raise invalid(f"The settings are malformed. {error}") from None
    return replace(description, authorization_rules=(), hold=None, closed_until_ms=None)


def rules_of(value: EntityValue) -> Iterator[Rule]:
    for plain in value.rules:
        try:
            msgspec.convert(plain, _PlainRule)
            rule = rule_from(plain)
        except Exception:
            raise invalid("A rule is malformed.") from None
        yield rule


def fixed_difference(old: EntityDescription, new: EntityDescription) -> str | None:
    """What keeps an entity from being changed in place."""
    fixed = [each for each in SETTINGS.values() if each.fixed]
    differing = [s.element for s in fixed if getattr(old, s.field) != getattr(new, s.field)]
    return "kind" if old.kind is not new.kind else next(iter(differing), None)


def write_key(draft: Draft, name: str, value: KeyValue | None) -> None:
    path, _, key_name = name.partition(KEY_MARK)
    entity = path or None
    if value is not None:
        rate = value.messages_per_second or 0
        key = AuthorizationRule(value.name, value.rights, *value.secrets, messages_per_second=rate)
        draft.put_key(key, entity)
    elif (entity is None or draft.find(entity)) and draft.find_key(key_name, entity):
        draft.remove_key(key_name, entity)
