"""Reads and writes the catalogue of one side of a mirror."""

from collections.abc import Sequence
from typing import TypeVar

import msgspec

from trunkline.remote.connection import RemoteConnection
from trunkline.servicebus import catalogue_items as wire
from trunkline.servicebus.catalogue_items import Failure, Heads, Item, Write
from trunkline.servicebus.errors import Fault, ignoring
from trunkline.servicebus.extensions import CATALOGUE

T = TypeVar("T")

_TOO_LARGE = f"Its rules take more than {wire.ITEM_BYTES_MAX >> 20} MiB."


class RemoteCatalogue:
    def __init__(self, connection: RemoteConnection, scope: str) -> None:
        self._connection = connection
        self._operations = connection.operations(scope)
        self._is_authorized = False
        self._heads = Heads("", {}, [], {})

    async def heads(self) -> Heads:
        """The same object as last time, unless the catalogue has changed since."""
        first = page = await self._ask(wire.ListHeads(unless=self._heads.version), Heads)
        if first.version != self._heads.version:
            while page.more:
                page = await self._ask(wire.ListHeads(after=max(page.heads)), Heads)
                first.heads |= page.heads
                first.deleted += page.deleted
                first.kept |= page.kept
            self._heads = first
        return self._heads

    async def read(self, names: Sequence[str]) -> list[Item]:
        items: list[Item] = []
        while len(items) < len(names):
            items += await self._ask(wire.ReadItems(list(names[len(items) :])), list[Item])
        return items

    async def write(self, link: str, writes: Sequence[Write]) -> list[Failure]:
        failures: list[Failure] = []
        batches: list[list[Write]] = []
        room = 0
        for write in writes:
            size = len(msgspec.json.encode(write))
            if size > wire.ITEM_BYTES_MAX:
                failures.append(Failure(write.item.name, _TOO_LARGE, False))
                continue
            if size > room:
                batches.append([])
                room = wire.DOCUMENT_BYTES
            batches[-1].append(write)
            room -= size
        for batch in batches:
            failures += await self._ask(wire.WriteItems(link, batch), list[Failure])
        return failures

    async def _ask(self, request: wire.Request, kind: type[T]) -> T:
        if not self._is_authorized:
            with ignoring(Fault.UNAUTHORIZED):  # an entity's own key will do for that entity
                await self._connection.authorize("")
            self._is_authorized = True
        reply = await self._operations.request(CATALOGUE, {"json": msgspec.json.encode(request)})
        return msgspec.json.decode(reply["json"], type=kind)
