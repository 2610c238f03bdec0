"""Reads every message of a namespace, or fails: a partial answer would get payloads deleted."""

import json
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass

from trunkline.claims.claim import MEMBER
from trunkline.claims.destinations import COPIED_TO, name_of
from trunkline.remote.administration import RemoteAdministration
from trunkline.remote.backoff import Backoff
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.endpoint import Endpoint
from trunkline.remote.operator import Json, RemoteOperator
from trunkline.servicebus.addresses import SubQueue, subscription_path
from trunkline.servicebus.atom import EntityReport
from trunkline.servicebus.entities import EntityCounts, Kind, Status
from trunkline.servicebus.errors import BusError, Fault, ignoring
from trunkline.servicebus.extensions import POSITIONS_CAPABILITY

_ENTITIES_PER_CONNECTION = 50  # The links to each stay open until the connection ends.
_ATTEMPTS = 6


class NamespaceUnreadable(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _Entity:
    path: str
    report: EntityReport


class NamespaceMessages:
    def __init__(self, endpoint: Endpoint, aliases: Iterable[str] = ()) -> None:
        self._endpoint = endpoint
        self.names = {name_of(endpoint.address), *aliases}

    async def copied_to(self) -> dict[str, str]:
        where = self._endpoint.address.netloc
        try:
            async with RemoteAdministration(self._endpoint) as admin:
                queues = await admin.queues()
        except BusError as error:
            raise NamespaceUnreadable(f"{where} cannot be read. {error}") from error
        return {
            text.removeprefix(COPIED_TO): f"the queue {where}/{queue.name}"
            for queue in queues
            if (text := queue.description.user_metadata or "").startswith(COPIED_TO)
        }

    async def messages(self, backwards: bool) -> AsyncIterator[bytes]:
        where = self._endpoint.address.netloc
        try:
            async with (
                RemoteAdministration(self._endpoint) as admin,
                RemoteOperator(self._endpoint) as operator,
            ):
                entities = (await _entities(admin))[:: -1 if backwards else 1]
                for start in range(0, len(entities), _ENTITIES_PER_CONNECTION):
                    async with await RemoteConnection.open(self._endpoint) as bus:
                        for entity in entities[start : start + _ENTITIES_PER_CONNECTION]:
                            where = f"{self._endpoint.address.netloc}/{entity.path}"
                            async for message in _read(admin, bus, entity):
                                yield message
                            async for message in _read_hidden(operator, bus, entity):
                                yield message
        except (BusError, NamespaceUnreadable) as error:
            raise NamespaceUnreadable(f"{where} cannot be read. {error}") from error


async def _entities(admin: RemoteAdministration) -> list[_Entity]:
    entities = [_Entity(queue.name, queue) for queue in await admin.queues()]
    for topic in await admin.topics():
        entities.append(_Entity(topic.name, topic))
        for each in await admin.subscriptions(topic.name):
            entities.append(_Entity(subscription_path(topic.name, each.name), each))
    return entities


async def _read(
    admin: RemoteAdministration, bus: RemoteConnection, entity: _Entity
) -> AsyncIterator[bytes]:
    """Compares what peeking shows with the entity's counts, since peeking cannot show all.

    It misses messages on their way to another entity, and a partition whose store is away.
    """
    report, backoff = entity.report, Backoff()
    for _ in range(_ATTEMPTS):
        seen, refusal = 0, ""
        try:
            for sub_queue in _sub_queues_to_read(report):
                async for page in bus.operations(entity.path + sub_queue.suffix).browse():
                    seen += len(page)
                    for received in page:
                        yield received.payload
        except BusError as error:
            refusal = str(error)
        after = await admin.find(entity.path)
        if after is None:
            return  # It was deleted, with its messages.
        problem = refusal or _shortfall(seen, report.counts, after.counts)
        if not problem:
            return
        report = after
        await backoff.pause()
    raise NamespaceUnreadable(problem)


async def _read_hidden(
    operator: RemoteOperator, bus: RemoteConnection, entity: _Entity
) -> AsyncIterator[bytes]:
    """No peek or count shows what is set aside or kept, and an operator may yet return it."""
    if POSITIONS_CAPABILITY not in bus.offered_capabilities:
        return  # Neither Azure nor version 0.1 sets messages aside.
    searches: dict[str, Json] = {"set_aside": {"states": ["set-aside"]}}
    if entity.report.description.keep_completed_ms:
        searches["completed"] = {"states": ["completed"], "text": MEMBER, "limit": 1000}
    with ignoring(Fault.NOT_FOUND):  # It was deleted, with its messages.
        levels = await operator.levels(entity.path)
        for level, request in searches.items():
            if levels[level]:  # A search would keep it from idling.
                async for reply in operator.pages("search", request | {"entity": entity.path}):
                    yield json.dumps(reply["messages"]).encode()


def _shortfall(seen: int, before: EntityCounts, after: EntityCounts) -> str | None:
    if before.limited or after.limited:
        return "Some of its partitions are unavailable."
    if seen < min(before.total, after.total):
        return f"It holds {after.total} messages, of which {seen} can be peeked."
    return None


def _sub_queues_to_read(report: EntityReport) -> list[SubQueue]:
    """In the order in which messages move. One that may refuse a peek is spared it while empty."""
    description, counts = report.description, report.counts
    # A peek would also keep an idle entity from deleting itself.
    ordinary = (
        description.kind is not Kind.TOPIC
        and description.status is Status.ACTIVE
        and description.auto_delete_on_idle_ms is None
    )
    wanted = {
        SubQueue.MAIN: counts.active
        or counts.scheduled
        or (ordinary and not description.forward_to),
        SubQueue.DEAD: counts.dead_letter or (ordinary and not description.forward_dead_letters_to),
        SubQueue.TRANSFER_DEAD: counts.transfer_dead_letter,
    }
    return [sub_queue for sub_queue, is_wanted in wanted.items() if is_wanted]
