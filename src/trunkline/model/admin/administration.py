"""Changes to the catalogue: each is validated, then synced, then applied by the brokers."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from trunkline.model.admin.draft import Draft
from trunkline.model.catalogue import Catalogue, CatalogueStore, Entity
from trunkline.model.clock import Clock
from trunkline.servicebus.entities import AuthorizationRule, EntityDescription, Right
from trunkline.servicebus.errors import BusError, Fault, entity_not_found
from trunkline.servicebus.rule_descriptions import Rule
from trunkline.servicebus.sas import new_key

# Each lost race means that another node's change went through, so this many is overload.
ATTEMPTS_MAX = 100

T = TypeVar("T")


class Administration:
    def __init__(
        self,
        catalogue: Catalogue,
        catalogue_store: CatalogueStore,
        clock: Clock,
        applied: Callable[[], Awaitable[object]],
    ) -> None:
        """`applied` returns once the live brokers have the catalogue's present version."""
        self.premium = False  # which of Azure's tiers the administration API answers as
        self._catalogue = catalogue
        self._store = catalogue_store
        self._clock = clock
        self._applied = applied
        self._mutex = asyncio.Lock()
        self._edits: set[asyncio.Task[object]] = set()

    async def edit(self, edits: Callable[[Draft], T]) -> T:
        """Make edits, all or none. `edits` runs again if another node got in first."""

        async def at_once(draft: Draft) -> T:
            return edits(draft)

        return await self.edit_slowly(at_once)

    async def edit_slowly(self, edits: Callable[[Draft], Awaitable[T]]) -> T:
        """The same, for edits that are so many that they must let other work run between them.

        A caller that is cancelled does not stop the work, or a change could reach the disk and
        never the brokers.
        """
        task = asyncio.create_task(self._edit(edits))
        self._edits.add(task)
        task.add_done_callback(self._edits.discard)
        return await asyncio.shield(task)

    async def refresh(self) -> None:
        """Catch up with other nodes' changes."""
        if await self._catalogue.refresh(self._store):
            await self._applied()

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

    async def add_key(self, name: str, rights: Iterable[Right]) -> AuthorizationRule:
        key = AuthorizationRule(name, frozenset(rights), new_key(), new_key())

        def edits(draft: Draft) -> AuthorizationRule:
            if existing := draft.find_key(name):
                raise BusError(Fault.ALREADY_EXISTS, f"The key '{existing.name}' already exists.")
            return draft.put_key(key)

        return await self.edit(edits)

    async def put_key(self, key: AuthorizationRule) -> AuthorizationRule:
        """Add a key with given secrets, or replace the one of its name."""
        return await self.edit(lambda draft: draft.put_key(key))

    async def rotate_key(self, name: str, revoke: bool = False) -> AuthorizationRule:
        """Make a new primary. The old one lives on as the secondary, unless `revoke` is set."""

        def edits(draft: Draft) -> AuthorizationRule:
            old = draft.require_key(name)
            secondary = new_key() if revoke else old.primary_key
            return draft.put_key(replace(old, primary_key=new_key(), secondary_key=secondary))

        return await self.edit(edits)

    async def remove_key(self, name: str) -> None:
        await self.edit(lambda draft: draft.remove_key(name))

    async def _edit(self, edits: Callable[[Draft], Awaitable[T]]) -> T:
        async with self._mutex:
            result = await self._commit(edits)
        await self._applied()
        return result

    async def _commit(self, edits: Callable[[Draft], Awaitable[T]]) -> T:
        for _ in range(ATTEMPTS_MAX):
            # Also before the first attempt: a refusal must not rest on a stale catalogue.
            await self._catalogue.refresh(self._store)
            draft = Draft(self._catalogue, self._clock.now_ms())
            try:
                result = await edits(draft)
                change = draft.finish()
            except Exception:
                if not draft.is_stale:
                    raise
            if draft.is_stale:
                continue
            if change is None:
                return result
            if await self._store.commit(change):
                self._catalogue.apply(change)
                return result
        raise BusError(Fault.BUSY, "Too many other changes to the namespace are under way.")
