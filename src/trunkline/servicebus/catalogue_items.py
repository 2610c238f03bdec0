"""The catalogue as two sides of a mirror compare it, and which of two versions wins. No I/O.

An *item* is an entity with its rules, or one key. While it is mirrored, each change to it adds an
*edit* with a random id to its *history*, in the commit that makes the change. Nothing counts or
compares clocks, so a side that goes back in time simply has an earlier history. A deleted item
keeps its history. One that has none is *unrecorded*: it is as the mirror found it.

    The two sides have                          The result is
    the item, and nothing                       the item: absence never deletes
    a history, and none                         the one with a history
    a history, and its continuation             the continuation
    histories that each lack the other's end    the first side's; but for a key, less
                                                whatever the second side has taken away

These structures are stored in the catalogue, and are sent to runners.
"""

import hashlib
from typing import Any, Final

from msgspec import Struct, structs

from trunkline.servicebus.entities import Right

EDITS_MAX: Final = 64  # of an entity. A key keeps all, since each may hold a revocation
KEY_MARK: Final = "#"  # no path has it
UNRECORDED: Final = ""
DOCUMENT_BYTES: Final = 256 << 10  # a request or reply takes no further item past this
ITEM_BYTES_MAX: Final = 1 << 20
_DELETION: Final = "deletion"


class Edit(Struct, frozen=True, array_like=True, omit_defaults=True):
    id: str
    took: tuple[str, ...] = ()  # `_DELETION`, rights, and the digests of secrets


class History(Struct, frozen=True, array_like=True, omit_defaults=True):
    edits: tuple[Edit, ...]  # the latest comes last
    depth: int  # how many there have been
    birth: str  # the id of the edit that made the present entity
    source: str  # and of the one that made the present value. A merge makes none
    deleted_ms: int = 0
    kept: int = 0  # messages for which the latest edit overruled a deletion

    def __post_init__(self) -> None:
        if not self.edits:
            raise ValueError("A history has at least one edit.")

    @property
    def head(self) -> str:
        return self.edits[-1].id

    def has(self, id: str) -> bool:
        return any(edit.id == id for edit in self.edits)

    def unknown_to(self, other: "History") -> list[Edit]:
        known = {edit.id for edit in other.edits}
        return [edit for edit in self.edits if edit.id not in known]


class EntityValue(Struct, frozen=True, tag="entity"):
    path: str
    settings: dict[str, Any]  # the fields of its description, without its keys
    rules: tuple[dict[str, Any], ...] = ()


class KeyValue(Struct, frozen=True, tag="key"):
    name: str
    rights: frozenset[Right]
    secrets: tuple[str, str]
    messages_per_second: int | None = None

    def __repr__(self) -> str:
        return f"KeyValue({self.name!r}, {sorted(self.rights)})"


Value = EntityValue | KeyValue


class Item(Struct, frozen=True):
    name: str  # an entity's path in lower case, or what `key_item` gives
    history: History | None = None
    value: Value | None = None

    @property
    def head(self) -> str | None:
        """Sides that have the same one agree, unless it is UNRECORDED. None if it is absent."""
        if self.history is not None:
            return self.history.head
        return None if self.value is None else UNRECORDED


class Write(Struct):
    item: Item
    over: str | None  # the head that it replaces


class ListHeads(Struct, tag=True):
    """The reply is `Heads`, which is empty if the version is `unless`."""

    unless: str = ""
    after: str = ""


class Heads(Struct):
    version: str
    heads: dict[str, str]  # by name
    deleted: list[str]
    kept: dict[str, int]  # see `History.kept`
    more: bool = False


class ReadItems(Struct, tag=True):
    """The reply is a list of items, for as many of the first names as fit."""

    names: list[str]


class WriteItems(Struct, tag=True):
    """The reply is a list of failures."""

    link: str
    writes: list[Write]


class Failure(Struct):
    name: str
    why: str
    is_passing: bool


Request = ListHeads | ReadItems | WriteItems


def key_item(entity: str, key: str) -> str:
    """`entity` is empty for a key of the namespace."""
    return f"{entity}{KEY_MARK}{key}".lower()


def is_key(name: str) -> bool:
    return KEY_MARK in name


def after_change(name: str, history: History | None, took: tuple[str, ...], id: str) -> History:
    """For an item that exists after the change."""
    if history is None:
        return History((Edit(id, took),), 1, id, id)
    birth = id if history.deleted_ms else history.birth
    edits = _bounded(name, [*history.edits, Edit(id, took)])
    return History(edits, history.depth + 1, birth, id)


def after_deletion(
    name: str, history: History | None, took: tuple[str, ...], id: str, now_ms: int
) -> History:
    changed = after_change(name, history, (_DELETION, *took), id)
    return structs.replace(changed, deleted_ms=max(now_ms, 1))


def taken(old: KeyValue | None, new: KeyValue | None) -> tuple[str, ...]:
    """The access that a change to a key ends."""
    return tuple(sorted(_access(old) - _access(new)))


def was_replaced(here: History | None, result: History) -> bool:
    """Whether the entity that has the history `here` was deleted elsewhere, and made again."""
    if here is None or here.birth == result.birth:
        return False
    return any(_DELETION in edit.took for edit in result.unknown_to(here))


def merge(first: Item, second: Item, id: str) -> Item:
    """What both sides should hold. `id` is a new one, for the edit that this may make."""
    name, one, other = first.name, first.history, second.history
    if one is None or other is None:
        if one or other:
            return first if one else second
        value = second.value if first.value is None else first.value
        return first if value is None else Item(name, after_change(name, None, (), id), value)
    if one.has(other.head):
        return first
    if other.has(one.head):
        return second
    only_first, only_second = one.unknown_to(other), other.unknown_to(one)
    # Edits that are forgotten may include all of the first side's.
    is_outgrown = len(only_first) == len(one.edits) and other.depth >= one.depth + EDITS_MAX
    is_superseded = other.has(one.source) and not one.has(other.source)
    winner, value = (other, second.value) if is_outgrown or is_superseded else (one, first.value)
    if is_key(name):
        value = _merged_key(first.value, only_first, second.value, only_second)
    edits = _bounded(name, [*other.edits, *only_first, Edit(id)])
    deleted_ms = 0 if value is not None else one.deleted_ms or other.deleted_ms or 1
    depth = max(one.depth, other.depth) + 1
    return Item(name, History(edits, depth, winner.birth, winner.source, deleted_ms), value)


def _merged_key(
    first: Value | None, first_edits: list[Edit], second: Value | None, second_edits: list[Edit]
) -> KeyValue | None:
    """The edits are those that the other side does not know of."""
    if not (isinstance(first, KeyValue) and isinstance(second, KeyValue)):
        return None
    by_first, by_second = _ended(first, first_edits), _ended(second, second_edits)
    # A key that was deleted and made again owes nothing to the one that it replaced.
    sides = [key for key, by in ((first, by_second), (second, by_first)) if _DELETION not in by]
    sides = sides or [first, second]
    ended = by_first | by_second
    rights = frozenset(right for right in sides[0].rights if right not in ended)
    if rights != sides[0].rights:
        rights -= {Right.MANAGE}  # which would bring the others back
    secrets = [each for key in sides for each in key.secrets if _digest(each) not in ended]
    secrets = list(dict.fromkeys(secrets))
    if not (rights and secrets):
        return None
    return structs.replace(sides[0], rights=rights, secrets=(secrets[0], secrets[:2][-1]))


def _ended(key: KeyValue, edits: list[Edit]) -> set[str]:
    """What these edits took, and no later one gave back."""
    return {each for edit in edits for each in edit.took} - _access(key)


def _access(key: KeyValue | None) -> set[str]:
    return set() if key is None else {*map(str, key.rights), *map(_digest, key.secrets)}


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()[:16]


def _bounded(name: str, edits: list[Edit]) -> tuple[Edit, ...]:
    return tuple(edits if is_key(name) else edits[-EDITS_MAX:])
