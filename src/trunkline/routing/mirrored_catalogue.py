"""One side's part in mirroring a catalogue: it takes the items that a runner has merged.

An entity is deleted only if it holds nothing but what the deleting side had seen. Otherwise it is
*kept*: its history goes on from the deletion, so the other side creates it again. A queue or
topic that seems empty is closed to sends and counted again, so that no send slips in between.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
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
from trunkline.servicebus.entities import Kind, Status
from trunkline.servicebus.errors import BusError, Fault

_CLOSED = {Status.ACTIVE: Status.SEND_DISABLED, Status.RECEIVE_DISABLED: Status.DISABLED}

_log = logging.getLogger(__name__)


@dataclass
class _Plan:
    write: Write
    history: History
    doomed: int | None = None  # the id of the entity to delete first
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
        self._closed: dict[int, Status] = {}  # by entity: the status that it had

    async def write(self, writes: list[Write]) -> dict[str, BusError]:
        """Returns what failed, by name. An item that has changed since it was read is skipped."""
        try:
            return await self._write(writes)
        finally:
            for entity_id in list(self._closed):
                await self._reopen(entity_id)

    async def _write(self, writes: list[Write]) -> dict[str, BusError]:
        failures: dict[str, BusError] = {}
        plans = []
        for write in writes:
            try:
                if self._is_current(write):
                    plans.append(await self._plan(write))
            except BusError as error:
                failures[write.item.name] = error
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
        difference = self._fixed_difference(entity, item)
        here = self._items.history(item.name)
        if item.value is None or catalogue_items.was_replaced(here, plan.history):
            if entity.id == self._scope.id:
                raise invalid("A mirror does not delete the entity that its task names.")
            held = await self._keep_unseen(entity)
        elif difference:
            held = await self._count(entity)
        else:
            return plan
        if not (held := held or await self._close_if_empty(entity)):
            plan.doomed = entity.id
        elif difference:
            raise invalid(
                f"The sides differ in {difference}, which cannot be changed. "
                "This side's will be replaced once it is empty."
            )
        else:
            history = catalogue_items.after_change(item.name, plan.history, (), new_edit_id())
            plan.history, plan.is_kept = structs.replace(history, kept=held), item.value is None
            _log.warning("mirror.kept", extra={"entity": entity.path, "messages": held})
        return plan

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

    async def _close_if_empty(self, entity: Entity) -> int:
        """Returns what it holds after all."""
        status = entity.description.status
        if entity.kind not in (Kind.QUEUE, Kind.TOPIC) or status not in _CLOSED:
            return 0
        self._closed[entity.id] = status
        await self._change_status(entity.id, status, _CLOSED[status])
        if held := await self._count(entity):
            await self._reopen(entity.id)
        return held

    async def _reopen(self, entity_id: int) -> None:
        status = self._closed.pop(entity_id)
        if self._namespace.catalogue.get(entity_id):
            await self._change_status(entity_id, _CLOSED[status], status)

    async def _change_status(self, entity_id: int, old: Status, new: Status) -> None:
        def edits(draft: Draft) -> None:
            draft.given_histories = {}  # the other side is not to follow
            entity = self._namespace.catalogue.get(entity_id)
            if entity and entity.description.status is old:
                draft.update(entity.path, replace(entity.description, status=new))

        await self._editor.edit(edits)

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
            elif (entity := draft.find(name)) and entity.id == plan.doomed:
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
