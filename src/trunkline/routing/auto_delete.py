"""Auto-delete on idle. An entity is idle for as long as it is served and seen to be unused.

No two clocks are compared. Each look takes an entity's *signs*: its description, the brokers that
serve it, and when each of its partitions was last used. It is deleted once the signs have stayed
the same for long enough. A store that is silent, reopened or moved may have turned a client away
or forgotten one, so the wait begins again.
"""

from functools import partial

from trunkline.model import lanes
from trunkline.model.admin.draft import Draft
from trunkline.model.audit.records import Actor
from trunkline.model.catalogue import Entity
from trunkline.model.commands import Touch, Uses
from trunkline.routing.namespace import Namespace
from trunkline.routing.served_time import ServedTime
from trunkline.servicebus.entities import Status

Signs = list[object]

# Receivers are then turned away before they reach a broker, so nothing shows that they are there.
_UNSERVED = (Status.DISABLED, Status.RECEIVE_DISABLED)


class IdleEntities:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._time = ServedTime(namespace.clock)
        self._unused: dict[int, tuple[Signs, int]] = {}  # by entity: its signs, and since when

    async def look(self) -> list[Entity]:
        """The entities that have been idle for long enough."""
        entities = [
            entity
            for entity in self._namespace.catalogue.entities()
            if entity.description.auto_delete_on_idle_ms and entity.description.forward_to is None
        ]
        all_signs = await self._signs(entities)
        now_ms = self._time.now_ms()
        before, self._unused = self._unused, {}
        idle = []
        for entity, signs in zip(entities, all_signs, strict=True):
            if signs is not None:
                old_signs, since_ms = before.get(entity.id, (None, now_ms))
                since_ms = since_ms if signs == old_signs else now_ms
                self._unused[entity.id] = signs, since_ms
                if now_ms - since_ms >= (entity.description.auto_delete_on_idle_ms or 0):
                    idle.append(entity)
        return idle

    async def delete(self) -> None:
        idle = [(entity, self._unused[entity.id][0]) for entity in await self.look()]
        # Topics first: the end of a subscription would be a sign of life in its topic.
        for entity, signs in sorted(idle, key=lambda each: each[0].topic_id is not None):
            # Deleting the others took time, in which this one may have been used.
            if await self._signs([entity], is_final=True) != [signs]:
                continue
            editor = self._namespace.administration.by(Actor.server("auto-delete"))
            await editor.edit(partial(self._delete, entity))

    def _delete(self, entity: Entity, draft: Draft) -> None:
        """The catalogue is up to date only now: another node may have changed the entity."""
        if self._namespace.catalogue.get(entity.id) == entity:
            draft.delete(entity.path)

    async def _signs(self, entities: list[Entity], is_final: bool = False) -> list[Signs | None]:
        """None for one that is in use, or not served; finally also if a mirror is not in step."""
        namespace = self._namespace
        families = [[entity, *namespace.catalogue.subscribers(entity.id)] for entity in entities]
        # A receiver that waits gives its broker no sign, and other nodes cannot see it.
        in_use = namespace.dispatchers.entities_in_use()
        commands: dict[int, Touch] = {}
        for member in {member.id: member for family in families for member in family}.values():
            for index, store in enumerate(member.stores):
                command = commands.setdefault(store, Touch([], []))
                command.watched.append(lanes.partition_id(member.id, index))
                if member.id in in_use:
                    command.partitions.append(lanes.partition_id(member.id, index))
        replies: dict[int, Uses] = await namespace.ask(dict(commands))
        for uses in replies.values() if is_final else ():
            for partition in uses.unsure:
                uses.last_ms.pop(partition, None)
        return [_signs_of(family, replies) for family in families]


def _signs_of(family: list[Entity], replies: dict[int, Uses]) -> Signs | None:
    signs: Signs = list(family)
    for member in family:
        if member.description.status in _UNSERVED:
            return None
        for index, store in enumerate(member.stores):
            uses = replies.get(store)
            last_ms = uses and uses.last_ms.get(lanes.partition_id(member.id, index))
            if uses is None or last_ms is None:
                return None
            signs += uses.started_ms, last_ms
    return signs
