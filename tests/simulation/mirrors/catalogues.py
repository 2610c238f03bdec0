"""Administrators who change keys and entities on every side, and what must come of that."""

import asyncio
import itertools
from contextlib import suppress
from dataclasses import dataclass, replace

from tests.simulation.model import Broken
from trunkline.federation.catalogues import Catalogues
from trunkline.federation.feeds.carrier import carry
from trunkline.model.catalogue import Change
from trunkline.model.mirrors import is_paired
from trunkline.remote.catalogue_items import RemoteCatalogue
from trunkline.servicebus.entities import AuthorizationRule, EntityDescription, Kind, Right
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.mirroring import WHOLE

KEYS = ("till", "shop")
QUEUES = ("extra-1", "extra-2")


@dataclass
class Ended:
    """What one change has put an end to."""

    site: str
    secrets: frozenset = frozenset()  # that no key may have again
    listeners: frozenset = frozenset()  # secrets that may not listen again
    note: str | None = None  # an entity's metadata


class Administrators:
    def __init__(self, world):
        self._world = world
        self._fresh = (f"v{number}" for number in itertools.count())
        self._ended = []

    async def set_up(self):
        for name in KEYS:
            key = self._new_key(name)
            for site in self._world.sites.values():
                await site.administration.put_key(key)

    async def carry(self, link, connections, sides):
        """As a runner does."""
        catalogues = Catalogues(link, [RemoteCatalogue(c, WHOLE) for c in connections], "ab")

        async def follow():
            while True:
                await catalogues.align()
                await asyncio.sleep(1)

        work = [follow(), carry(link, *sides, catalogues.require_aligned)]
        tasks = [asyncio.create_task(_until_refused(each)) for each in work]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        raise done.pop().result()

    async def run(self):
        world, snapshot = self._world, None
        while not world.calm:
            await asyncio.sleep(world.random.uniform(0, 0.6))
            site = world.random.choice(list(world.sites.values()))
            if not is_paired(site.catalogue.find("queue")):
                continue  # a change from before the pairing is only a fresh side's
            if site is world.fragile and world.chance(0.2):
                snapshot = self._put_back(site, *snapshot) if snapshot else self._snapshot(site)
                continue
            with suppress(BusError):
                await (self._change_key if world.chance(0.6) else self._change_queue)(site)

    async def check(self):
        sites = list(self._world.sites.values())
        for _ in range(60):
            held = [_held(site.catalogue) for site in sites]
            if all(each == held[0] for each in held):
                break
            await asyncio.sleep(0.5)
        else:
            raise Broken("converge", f"the catalogues differ: {held}")
        keys, notes = held[0]
        for ended in self._ended:
            for name, (rights, *secrets) in keys.items():
                lost = ended.listeners if Right.LISTEN in rights else frozenset()
                if (ended.secrets | lost) & {*secrets}:
                    raise Broken("revocation", f"{name} has again what {ended} took from it")
            if ended.note and ended.note in notes.values():
                raise Broken("later change", f"{notes} has again what {ended} replaced")
        self._world.seen["catalogue_change"] += len(self._ended)

    def _new_key(self, name):
        rights = frozenset([Right.SEND, Right.LISTEN])
        return AuthorizationRule(name, rights, next(self._fresh), next(self._fresh))

    async def _change_key(self, site):
        random, name = self._world.random, self._world.random.choice(KEYS)

        def edits(draft):
            old = draft.find_key(name)
            if old is None:
                return None, draft.put_key(self._new_key(name))
            new = random.choice(
                [
                    None,
                    replace(old, primary_key=next(self._fresh), secondary_key=old.primary_key),
                    replace(old, primary_key=next(self._fresh), secondary_key=next(self._fresh)),
                    replace(old, rights=frozenset([Right.SEND])),
                ]
            )
            return old, draft.put_key(new) if new else draft.remove_key(name)

        old, new = await site.administration.edit(edits)
        was, now = _secrets(old), _secrets(new)
        is_deaf = old and new and old.rights - new.rights
        self._note(Ended(site.name, was - now, now if is_deaf else frozenset()))

    async def _change_queue(self, site):
        path, note = self._world.random.choice(QUEUES), next(self._fresh)
        deletes = self._world.chance(0.3)

        def edits(draft):
            old = draft.find(path)
            if old and deletes:
                draft.delete(path)
            else:
                draft.declare(path, EntityDescription(Kind.QUEUE, user_metadata=note))
            return old

        if old := await site.administration.edit(edits):
            self._note(Ended(site.name, note=old.description.user_metadata))

    def _note(self, ended):
        self._world.note(f"CHANGE {ended}")
        self._ended.append(ended)

    def _snapshot(self, site):
        return tuple(site.catalogue.entities()), site.catalogue.keys, len(self._ended)

    def _put_back(self, site, entities, keys, count):
        """What it has changed since may not have reached another side."""
        self._world.note(f"FAULT the catalogue of {site.name} goes back")
        self._world.seen["catalogue_roll_back"] += 1
        self._ended[count:] = [each for each in self._ended[count:] if each.site != site.name]
        now = site.catalogue
        now.apply(Change(now.version + 1, now.next_entity_id, entities, (), keys, whole=True))
        for node in site.nodes:
            node.kill()
            node.start()


async def _until_refused(work):
    try:
        await work
    except BusError as error:
        return error


def _secrets(key):
    return frozenset([key.primary_key, key.secondary_key] if key else [])


def _held(catalogue):
    keys = {k.name: (k.rights, k.primary_key, k.secondary_key) for k in catalogue.keys}
    found = filter(None, map(catalogue.find, QUEUES))
    return keys, {entity.path: entity.description.user_metadata for entity in found}
