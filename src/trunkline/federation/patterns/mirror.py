"""Keeps a queue, a topic or whole namespaces the same on each side, while all sides stay open."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

from trunkline.federation.catalogues import Catalogues
from trunkline.federation.errors import SetupError
from trunkline.federation.feeds import standing as feeds
from trunkline.federation.patterns.first_pairing import replacements, second_prevails
from trunkline.federation.patterns.link import (
    REACH_TIMEOUT_S,
    REMARKS_MAX,
    LinkLeg,
    Upkeep,
    side_at,
)
from trunkline.federation.patterns.replica import BetweenTable, BetweenTask, as_replicas
from trunkline.federation.patterns.task import Scope
from trunkline.federation.place import Place
from trunkline.federation.provision import Provisioner
from trunkline.federation.status import Standing
from trunkline.remote.catalogue_items import RemoteCatalogue
from trunkline.servicebus.addresses import resource_path
from trunkline.servicebus.catalogue_items import key_item
from trunkline.servicebus.entities import EntityDescription, Kind, Status
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.mirroring import Describe
from trunkline.servicebus.task_entities import is_of_federation

_WHOLE = EntityDescription(
    Kind.QUEUE,
    status=Status.SEND_DISABLED,
    user_metadata="It stands for this namespace in a mirror, and holds no messages.",
)


class Mirror(BetweenTask):
    def __init__(self, name: str, raw: dict[str, Any], scope: Scope) -> None:
        table = BetweenTable.read(raw, f"tasks.{name}", scope.folder)
        for field in sorted(table.model_fields_set - {"pattern", "between"}):
            problem = "does not go with a mirror, which copies every message as it is"
            raise SetupError(f"tasks.{name}.{field}", problem)
        super().__init__(name, table, scope, whole=True)
        self.replicas = first, *_ = as_replicas(self.between)
        for place in self.between:
            if place.path.lower() != first.path.lower():
                problem = "a mirror joins whole namespaces, or entities of one name"
                raise place.wrong(f"differs from {first}: {problem}")
            if is_of_federation(place.path):
                raise place.wrong("belongs to a task, and cannot be mirrored")
        self.links = [_MirrorLeg(self, *pair, scope) for pair in pairwise(self.between)]
        self.legs = self.links
        scope.mirrors.extend(self.links)


class _MirrorLeg(LinkLeg):
    task: Mirror

    def __init__(self, task: Mirror, first: Place, second: Place, scope: Scope) -> None:
        super().__init__(task, first, second)
        self._all_links = scope.mirrors

    async def prepare(self, provisioner: Provisioner) -> None:
        for place in self.places:
            if not await place.bus.can_mirror():
                raise place.wrong("cannot be mirrored: that needs Trunkline 0.2 on every side")
        await self._prepare(provisioner, [])

    async def upkeep(self) -> Upkeep:
        return _CatalogueUpkeep(await self._catalogues())

    async def inspect(self) -> Standing:
        catalogues = await self._catalogues()
        names, remarks = await catalogues.differences(), catalogues.remarks[:REMARKS_MAX]
        if names:
            more = f" and {len(names) - REMARKS_MAX:,} more" if len(names) > REMARKS_MAX else ""
            remarks.insert(0, f"The sides differ in {', '.join(names[:REMARKS_MAX])}{more}.")
        return Standing(remarks=remarks, is_whole=not names)

    async def _prepare(self, provisioner: Provisioner, waiting: list["_MirrorLeg"]) -> bool:
        """Whether the sides are paired now. `waiting` has the links that need this one first."""
        found = await asyncio.gather(*map(self.describe, self.scopes))
        is_new = None in found or await self._is_unpaired()
        if not is_new:
            return True
        is_ready = None not in found
        for link in await self._needed_first(found):
            if link is not self and link not in waiting:
                is_ready &= await link._prepare(provisioner, [*waiting, self])
        found = await asyncio.gather(*map(self.describe, self.scopes))  # those may have made one
        model = next(filter(None, found), None) if self.source.path else _WHOLE
        for scope, present in zip(self.scopes, found, strict=True):
            if present is None and model is not None:
                await provisioner.create(scope, model)
            elif present is None and (provisioner.acts or len(self.task.links) == 1):
                raise self.source.wrong(f"does not exist, and nor does {self.places[1]}")
        await self.pair(provisioner, is_ready)
        if not provisioner.acts:
            await self._list_replacements(provisioner)
        return provisioner.acts

    async def _list_replacements(self, provisioner: Provisioner) -> None:
        winner, loser = self.places
        first, second = await asyncio.gather(*map(_is_paired, self.scopes))
        # A side that is paired has a history, and that beats whatever a new side has.
        if not first and (second or await second_prevails(winner, loser)):
            winner, loser = loser, winner
        async for text in replacements(winner, loser, self._own_keys()):
            provisioner.note(text)

    async def _is_unpaired(self) -> bool:
        plan = Provisioner(acts=False)
        try:
            await self.pair(plan, is_ready=True)
        except SetupError:
            return True  # perhaps only until another link is paired
        return bool(plan.changes)

    async def _needed_first(self, found: Sequence[EntityDescription | None]) -> list["_MirrorLeg"]:
        """The mirrors of what it forwards to, and the next link towards a side that is paired."""
        descriptions = list(filter(None, found))
        for scope, each in zip(self.scopes, found, strict=True):
            if each and each.kind is Kind.TOPIC:
                descriptions += [
                    s.description for s in await scope.bus.admin.subscriptions(scope.path)
                ]
        targets = {resource_path(t).lower() for d in descriptions for t in d.targets.values()}
        endpoints = {place.endpoint for place in self.places}
        links = [
            link
            for link in self._all_links
            if isinstance(link, _MirrorLeg)
            and link.source.path.lower() in targets
            and {place.endpoint for place in link.places} == endpoints
        ]
        chain = self.task.links
        at, scopes = chain.index(self), [chain[0].scopes[0], *(link.scopes[1] for link in chain)]
        paired = await asyncio.gather(*map(_is_paired, scopes)) if len(chain) > 1 else [True]
        if any(paired[at : at + 2]):
            return links
        if any(paired[at + 2 :]):
            return [*links, chain[at + 1]]
        return (
            [*links, chain[at - 1]] if at and (at > 1 or any(paired) or not any(found)) else links
        )

    async def _catalogues(self) -> Catalogues:
        sides = [RemoteCatalogue(await each.bus.writing(), each.path) for each in self.scopes]
        endpoints = [each.endpoint for each in self.places]
        prevails = partial(second_prevails, *self.places)
        return Catalogues(self.link, sides, endpoints, self._own_keys(), prevails)

    def _own_keys(self) -> set[str]:
        """If one side's secret for such a key replaced another's, we would be locked out."""
        return {
            key_item(owner, name)
            for place in self.task.between
            if (name := place.bus.address.key_name)
            for owner in ("", place.path)
        }


async def _is_paired(scope: Place) -> bool:
    with suppress(BusError, TimeoutError):  # one that is away must not hold up the others
        async with asyncio.timeout(REACH_TIMEOUT_S):
            return (await (await side_at(scope)).call(Describe())).mirror is not None
    return False


class _CatalogueUpkeep(Upkeep):
    def __init__(self, catalogues: Catalogues) -> None:
        self._catalogues = catalogues

    async def refresh(self) -> None:
        await self._catalogues.require_aligned()

    async def follow(self, standings: Sequence[feeds.Standing]) -> None:
        await self._catalogues.align()
        self.problems, self.remarks = self._catalogues.problems, self._catalogues.remarks
