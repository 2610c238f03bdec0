"""The histories of a mirrored catalogue's items: where they are kept, and how a change adds one.

`servicebus/catalogue_items.py` says what they mean. An entity holds its own history. Those of keys
and of deleted entities are with their *holder*: the queue that stands for the whole namespace if
that is mirrored, and otherwise the queue or topic. A mirror in one direction keeps none.
"""

import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import msgspec

from trunkline.model.catalogue import Catalogue, Entity
from trunkline.servicebus import catalogue_items as items
from trunkline.servicebus.catalogue_items import History, KeyValue
from trunkline.servicebus.connection_string import ROOT_KEY_NAME
from trunkline.servicebus.entities import AuthorizationRule
from trunkline.servicebus.mirroring import WHOLE
from trunkline.servicebus.task_entities import is_of_federation

# The latest so many deleted entities are remembered. Deleted keys all are.
DELETED_ENTITIES_MAX = 2000

Find = Callable[[str], Entity | None]
Keys = Iterable[AuthorizationRule]

_decode = msgspec.json.Decoder(dict[str, History]).decode


def histories_in(entity: Entity) -> Mapping[str, History]:
    """By the item's name. The entity keeps what was decoded."""
    decoded: dict[str, History] | None = vars(entity).get("decoded_histories")
    if decoded is None:
        decoded = vars(entity)["decoded_histories"] = _decode(entity.histories or "{}")
    return decoded


def holder_of(name: str, find: Find) -> Entity | None:
    """None if the item is not mirrored."""
    path, _, key = name.partition(items.KEY_MARK)
    root, _, subscription = path.partition("/subscriptions/")
    is_root_key = not path and key == ROOT_KEY_NAME.lower()
    if is_root_key or any(map(is_of_federation, (root, subscription, key))):
        return None
    return next(filter(is_two_way, (find(WHOLE), find(root))), None)


def is_two_way(entity: Entity | None) -> bool:
    links = entity.mirror.links if entity and entity.mirror else ()
    return any(link.sends and link.receives for link in links)


def history_of(name: str, exists: bool, entity: Entity | None, holder: Entity) -> History | None:
    """`entity` is the one that has this name, if any."""
    history = histories_in(entity or holder).get(name)
    # An entity that a mirror replaces takes its keys along, and they have to come again.
    return history if history and exists != bool(history.deleted_ms) else None


def key_values(path: str, keys: Keys) -> dict[str, KeyValue]:
    return {
        items.key_item(path, key.name): KeyValue(
            key.name, key.rights, (key.primary_key, key.secondary_key), key.messages_per_second
        )
        for key in keys
    }


class Recorder:
    """For one change. `find` sees the catalogue as the change leaves it."""

    def __init__(self, catalogue: Catalogue, find: Find, now_ms: int) -> None:
        self._catalogue = catalogue
        self._find = find
        self._now_ms = now_ms
        self._tables: dict[str, dict[str, History]] = {}  # by the path of the entity that has it

    def note_change(self, written: Iterable[Entity], deleted: Iterable[int], keys: Keys) -> None:
        for old in filter(None, map(self._catalogue.get, sorted(deleted))):
            self._note_entity(old, None)
        for new in written:
            self._note_entity(self._catalogue.get(new.id), new)
        if keys is not self._catalogue.keys:
            self._note_keys("", self._catalogue.keys, keys)

    def put(self, name: str, history: History) -> None:
        if (holder := holder_of(name, self._find)) is None:
            return
        if items.is_key(name) or history.deleted_ms:
            self._table(holder)[name] = history
        elif entity := self._find(name):
            if name in self._tables.get(holder.path, histories_in(holder)):
                del self._table(holder)[name]
            self._table(entity)[name] = history

    def entities(self) -> list[Entity]:
        """Those whose histories have changed, with the new ones."""
        changed = []
        for path, table in self._tables.items():
            text = msgspec.json.encode(_trimmed(table)).decode() if table else ""
            if (entity := self._find(path)) and entity.histories != text:
                changed.append(replace(entity, histories=text))
        return changed

    def _note_entity(self, old: Entity | None, new: Entity | None) -> None:
        entity = new or old
        assert entity is not None
        name = entity.path.lower()
        if is_two_way(old) and new and not is_two_way(new):
            self._forget(new)
        if entity.is_temporary or (holder := holder_of(name, self._find)) is None:
            return
        if old is None or new is None or _differ(old, new):
            self._add_edit(name, old, holder, existed=old is not None, exists=new is not None)
        self._note_keys(
            name, *(each.description.authorization_rules if each else () for each in (old, new))
        )

    def _note_keys(self, path: str, old_keys: Keys, new_keys: Keys) -> None:
        olds, news = key_values(path, old_keys), key_values(path, new_keys)
        for name in olds | news:
            old, new = olds.get(name), news.get(name)
            if old != new and (holder := holder_of(name, self._find)):
                took = items.taken(old, new)
                self._add_edit(name, None, holder, old is not None, new is not None, took)

    def _add_edit(
        self,
        name: str,
        old: Entity | None,
        holder: Entity,
        existed: bool,
        exists: bool,
        took: tuple[str, ...] = (),
    ) -> None:
        # One change may delete an entity and make another of its name.
        history = None if old else self._tables.get(holder.path, {}).get(name)
        if history is None or existed == bool(history.deleted_ms):
            history = history_of(name, existed, old, holder)
        if exists:
            self.put(name, items.after_change(name, history, took, new_edit_id()))
        else:
            self.put(name, items.after_deletion(name, history, took, new_edit_id(), self._now_ms))

    def _forget(self, root: Entity) -> None:
        """Its mirror has ended, and a history that missed some changes would mislead the next."""
        catalogue = self._catalogue
        is_whole = root.path.lower() == WHOLE
        members = catalogue.entities() if is_whole else [root, *catalogue.subscriptions(root.id)]
        for member in members:
            if member.histories and holder_of(member.path.lower(), self._find) is None:
                self._tables[member.path] = {}

    def _table(self, entity: Entity) -> dict[str, History]:
        if entity.path not in self._tables:
            self._tables[entity.path] = dict(histories_in(entity))
        return self._tables[entity.path]


def new_edit_id() -> str:
    return secrets.token_hex(6)


def _differ(old: Entity, new: Entity) -> bool:
    """As items. Keys are items of their own, and each side keeps its own spellings."""
    keys, spellings = old.description.authorization_rules, old.description.spellings
    description = replace(new.description, authorization_rules=keys, spellings=spellings)
    return not old.same_as(replace(old, description=description, rules=new.rules))


def _trimmed(table: dict[str, History]) -> dict[str, History]:
    """Both sides drop the same, or each would keep giving the other what it has dropped."""
    deleted = {n: h.deleted_ms for n, h in table.items() if h.deleted_ms and not items.is_key(n)}
    # One change is remembered whole, or a wide topic's own deletion could be forgotten at once.
    oldest_ms = min(sorted(deleted.values())[-DELETED_ENTITIES_MAX:], default=0)
    for name, deleted_ms in deleted.items():
        if deleted_ms < oldest_ms:
            del table[name]
    return table
