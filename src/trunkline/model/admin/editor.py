"""The changes that one actor can make to the catalogue. `Administration.by` gives an editor."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from trunkline.model.admin.draft import Draft
from trunkline.model.admin.versions import require_version
from trunkline.model.catalogue import Entity
from trunkline.servicebus.entities import AuthorizationRule, EntityDescription, Right
from trunkline.servicebus.errors import BusError, Fault, entity_not_found
from trunkline.servicebus.rule_descriptions import Rule
from trunkline.servicebus.sas import new_key

T = TypeVar("T")
Edits = Callable[[Draft], Awaitable[T]]


class Editor:
    def __init__(self, commit: Callable[[Edits[Any]], Awaitable[Any]]) -> None:
        self._commit = commit

    async def edit(self, edits: Callable[[Draft], T]) -> T:
        """Make edits, all or none. `edits` runs again if another node got in first."""

        async def at_once(draft: Draft) -> T:
            return edits(draft)

        return await self.edit_slowly(at_once)

    async def edit_slowly(self, edits: Edits[T]) -> T:
        """The same, for edits that are so many that they must let other work run between them."""
        result: T = await self._commit(edits)
        return result

    async def create(
        self, path: str, description: EntityDescription, rule: Rule | None = None
    ) -> Entity:
        """A subscription's `rule` takes the place of the one that matches everything."""
        rules = None if rule is None else (rule,)
        return await self.edit(lambda draft: draft.create(path, description, rules))

    async def update(self, path: str, description: EntityDescription) -> Entity:
        return await self.edit(lambda draft: draft.update(path, description))

    async def delete(self, path: str, entity_id: int | None = None) -> None:
        """With `entity_id`, another entity that has since taken the name is spared."""

        def edits(draft: Draft) -> None:
            if entity_id not in (None, draft.delete(path).id):
                raise entity_not_found(path)

        await self.edit(edits)

    async def add_rule(self, path: str, rule: Rule) -> Rule:
        return await self.edit(lambda draft: draft.add_rule(path, rule))

    async def update_rule(self, path: str, rule: Rule) -> Rule:
        return await self.edit(lambda draft: draft.update_rule(path, rule))

    async def remove_rule(self, path: str, name: str) -> None:
        await self.edit(lambda draft: draft.remove_rule(path, name))

    async def add_key(
        self,
        name: str,
        rights: Iterable[Right],
        entity: str | None = None,
        secrets: tuple[str, str] = ("", ""),
        messages_per_second: int | None = None,
    ) -> AuthorizationRule:
        """A secret that is empty is made at random."""
        key = AuthorizationRule(
            name, frozenset(rights), *secrets, messages_per_second=messages_per_second
        )

        def edits(draft: Draft) -> AuthorizationRule:
            if existing := draft.find_key(name, entity):
                raise BusError(Fault.ALREADY_EXISTS, f"The key '{existing.name}' already exists.")
            return draft.put_key(key, entity)

        return await self.edit(edits)

    async def put_key(self, key: AuthorizationRule) -> AuthorizationRule:
        """Add a key with given secrets, or replace the one of its name."""
        return await self.edit(lambda draft: draft.put_key(key))

    async def rotate_key(
        self, name: str, revoke: bool = False, entity: str | None = None, version: str | None = None
    ) -> AuthorizationRule:
        """Make a new primary. The old one lives on as the secondary, unless `revoke` is set."""

        def edits(draft: Draft) -> AuthorizationRule:
            old = draft.require_key(name, entity)
            require_version(old, version)
            secondary = new_key() if revoke else old.primary_key
            new = replace(old, primary_key=new_key(), secondary_key=secondary)
            return draft.put_key(new, entity)

        return await self.edit(edits)

    async def remove_key(self, name: str, entity: str | None = None) -> None:
        await self.edit(lambda draft: draft.remove_key(name, entity))
