"""One side's part in mirroring a catalogue: it takes the items that a runner has merged.

An entity is deleted only if it holds nothing but what the deleting side had seen. Otherwise it is
*kept*: its history goes on from the deletion, so the other side creates it again.

One that seems empty is *closed* and counted again, so that nothing slips in before it goes. Senders
are told to try again. The catalogue says until when it is closed, so a crash leaves none shut.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from msgspec import structs

from trunkline.model.admin import mirrored_items
from trunkline.model.admin.draft import Draft, new_targets
from trunkline.model.admin.editor import Editor
from trunkline.model.admin.entity_checks import invalid
from trunkline.model.admin.histories import new_edit_id
from trunkline.model.admin.mirrored_items import MirroredItems
from trunkline.model.admin.pacing import paced
from trunkline.model.catalogue import Entity
from trunkline.routing.mirroring import LocalSide
from trunkline.routing.namespace import Namespace
from trunkline.servicebus import catalogue_items
from trunkline.servicebus.catalogue_items import EntityValue, History, Item, KeyValue, Write
from trunkline.servicebus.entities import Kind
from trunkline.servicebus.errors import BusError, Fault

CLOSED_MS = 20_000  # a deletion uses only the first half, since the nodes' clocks may differ

_log = logging.getLogger(__name__)


@dataclass
class _Plan:
    write: Write
    history: History
    doomed: Entity | None = None  # to delete first
    closed: list[int] = field(
        default_factory=list
    )  # the entities that must take nothing until then
    difference: str | None = None  # what keeps it from being changed in place
    is_kept: bool = False


class CatalogueWriter:
    def __init__(
        self,
        namespace: Namespace,
        scope: Entity,
        link: str,
        editor: Editor,
        require_target: Callable[[str], object],
    ) -> None:
        """`require_target` raises unless the runner may have an entity forward to that path."""
        self._namespace = namespace
        self._scope = scope
        self._link = link
        self._editor = editor
        self._require_target = require_target
        self._items = MirroredItems(namespace.catalogue, scope)
        self._closed_until_ms = 0

    async def write(self, writes: list[Write]) -> dict[str, BusError]:
        """Returns what failed, by name. An item that has changed since it was read is skipped."""
        failures: dict[str, BusError] = {}
        plans = []
        for write in writes:
            try:
                if self._is_current(write):
                    plans.append(await self._plan(write))
            except BusError as error:
                failures[write.item.name] = error
        closed = {entity_id for plan in plans for entity_id in plan.closed}
        if not closed:
            return failures | await self._commit(plans)
        self._closed_until_ms = self._namespace.clock.now_ms() + CLOSED_MS
        try:
            await self._editor.edit_slowly(partial(self._set_closed, closed, True))
            failures |= await self._count_again([plan for plan in plans if plan.closed])
            plans = [plan for plan in plans if plan.write.item.name not in failures]
            return failures | await self._commit(plans)
        finally:
            await self._editor.edit_slowly(partial(self._set_closed, closed, False))

    async def _commit(self, plans: list[_Plan]) -> dict[str, BusError]:
        failures: dict[str, BusError] = {}
        try:
            # Together if possible: that is one commit, and entities may forward to each other.
            await self._editor.edit_slowly(partial(self._apply, plans))
        except BusError:
            for plan in plans:
                try:
                    await self._editor.edit_slowly(partial(self._apply, [plan]))
                except BusError as error:
                    failures[plan.write.item.name] = error
        return failures

    def _is_current(self, write: Write) -> bool:
        if not self._items.covers(write.item.name):
            raise invalid(f"It is not part of the mirror of '{self._scope.path}'.")
        return self._items.head(write.item.name) == write.over

    async def _plan(self, write: Write) -> _Plan:
        item = write.item
        plan = _Plan(write, mirrored_items.check_item(item))
        entity = self._namespace.catalogue.find(item.name)
        if entity is None:
            return plan
        plan.difference = self._fixed_difference(entity, item)
        here = self._items.history(item.name)
        if item.value is None or catalogue_items.was_replaced(here, plan.history):
            if entity.id == self._scope.id:
                raise invalid("A mirror does not delete the entity that its task names.")
            held = await self._keep_unseen(entity)
        elif plan.difference:
            held = await self._count(entity)
        else:
            return plan
        if held:
            self._keep(plan, entity, held)
            return plan
        plan.doomed, plan.closed = entity, [entity.id] if entity.stores else []
        # A subscription that only goes is owed no later publication, so its topic can stay open.
        if entity.topic_id is not None and item.value is not None:
            plan.closed.append(entity.topic_id)
        return plan

    def _keep(self, plan: _Plan, entity: Entity, held: int) -> None:
        if plan.difference:
            raise invalid(
                f"The sides differ in {plan.difference}, which cannot be changed. "
                "This side's will be replaced once it is empty."
            )
        item, plan.doomed, plan.closed = plan.write.item, None, []
        history = catalogue_items.after_change(item.name, plan.history, (), new_edit_id())
        plan.history, plan.is_kept = structs.replace(history, kept=held), item.value is None
        _log.warning("mirror.kept", extra={"entity": entity.path, "messages": held})

    def _fixed_difference(self, entity: Entity, item: Item) -> str | None:
        if not isinstance(item.value, EntityValue):
            return None
        description = mirrored_items.description_of(item.value)
        if self._namespace.catalogue.partition_count:  # which overrules the setting
            partitioning = entity.description.enable_partitioning
            description = replace(description, enable_partitioning=partitioning)
        return mirrored_items.fixed_difference(entity.description, description)

    async def _keep_unseen(self, entity: Entity) -> int:
        if not entity.stores:
            return 0
        return await LocalSide(self._namespace, self._scope).keep_unseen(self._link, entity.path)

    async def _set_closed(self, entity_ids: set[int], closes: bool, draft: Draft) -> None:
        draft.given_histories = {}  # the other side is not to follow
        async for entity_id in paced(sorted(entity_ids)):
            entity = self._namespace.catalogue.get(entity_id)
            if entity and (closes or self._is_closed(entity_id)):
                until_ms = self._closed_until_ms if closes else None
                draft.update(entity.path, replace(entity.description, closed_until_ms=until_ms))

    def _is_closed(self, entity_id: int) -> bool:
        """By this writer. Any update of its settings opens an entity."""
        entity = self._namespace.catalogue.get(entity_id)
        return entity is None or entity.description.closed_until_ms == self._closed_until_ms

    async def _count_again(self, plans: list[_Plan]) -> dict[str, BusError]:
        failures = {}

        async def count(plan: _Plan) -> None:
            try:
                if plan.doomed and (held := await self._count(plan.doomed)):
                    self._keep(plan, plan.doomed, held)
            except BusError as error:
                failures[plan.write.item.name] = error

        await asyncio.gather(*map(count, plans))  # one by one, they could outlast the closing
        return failures

    async def _count(self, entity: Entity) -> int:
        family = [entity, *self._namespace.catalogue.subscriptions(entity.id)]
        counts = await self._namespace.counts(family)
        if any(each.limited for each in counts):
            raise BusError(Fault.BUSY, f"A store of '{entity.path}' does not answer.")
        return sum(each.total or each.size_bytes for each in counts)

    async def _apply(self, plans: list[_Plan], draft: Draft) -> None:
        draft.given_histories = {}
        async for plan in paced(plans):
            if not self._is_current(plan.write):
                continue
            name, value = plan.write.item.name, plan.write.item.value
            if catalogue_items.is_key(name):
                mirrored_items.write_key(draft, name, value if type(value) is KeyValue else None)
            elif plan.doomed and (entity := draft.find(name)) and entity.id == plan.doomed.id:
                is_late = self._namespace.clock.now_ms() > self._closed_until_ms - CLOSED_MS // 2
                if plan.closed and (is_late or not all(map(self._is_closed, plan.closed))):
                    raise BusError(Fault.BUSY, "It may have taken messages since it was counted.")
                draft.delete(name)
            if isinstance(value, EntityValue):
                await self._declare(draft, value)
            if not plan.is_kept or draft.find(name):
                draft.given_histories[name] = plan.history

    async def _declare(self, draft: Draft, value: EntityValue) -> None:
        old, description = draft.find(value.path), mirrored_items.description_of(value)
        if old is not None:
            keys = old.description.authorization_rules
            description = replace(description, authorization_rules=keys)
        for target in new_targets(old, description).values():
            self._require_target(target)
        former = {rule.name.lower(): rule for rule in old.rules} if old else {}
        rules = [
            draft.resolve_rule(rule, former.get(rule.name.lower()))
            async for rule in paced(mirrored_items.rules_of(value))
        ]
        is_subscription = description.kind is Kind.SUBSCRIPTION
        draft.declare(value.path, description, rules if is_subscription else None)
