"""Copies what is published on one topic to another, in order, and never copies a copy.

A Trunkline topic is told with each copy which subscriptions to skip, so nothing in the message
shows that it is one. Azure's rules can only look at the message, so there a copy is marked. The
mark is the message's own id: once a consumer republishes it under a new id, it no longer counts.
"""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from pydantic import Field

from trunkline.federation.connectors import Reading
from trunkline.federation.flow import Destination, Flow
from trunkline.federation.message import Message, as_id
from trunkline.federation.patterns.task import EVERYTHING, Leg, Scope, Task, TaskTable
from trunkline.federation.place import Place, aliases, own_name, refuse_twins
from trunkline.federation.provision import Provisioner
from trunkline.federation.steps import Step
from trunkline.servicebus.entities import Kind
from trunkline.servicebus.rule_descriptions import Rule, SqlFilter
from trunkline.servicebus.task_entities import skip_entry

MARK = "repl-copy-of"
_NOT_A_COPY = Rule(EVERYTHING.name, SqlFilter(f"[{MARK}] IS NULL OR [{MARK}] <> sys.MessageId"))


class BetweenTable(TaskTable):
    between: Annotated[list[str], Field(min_length=2)]


class PairTable(BetweenTable):
    between: Annotated[list[str], Field(min_length=2, max_length=2)]


class BetweenTask(Task):
    def __init__(self, name: str, table: BetweenTable, scope: Scope, whole: bool = False) -> None:
        super().__init__(name, table, scope)
        self.between = scope.places(table.between, f"{self.field}.between", "target", whole)
        for place in self.between:
            if not place.on_bus:
                raise place.wrong("is not in a Service Bus namespace")

    def check_places(self) -> None:
        refuse_twins(self.between)
        for place in self.between:
            if self.dead_letters and self.dead_letters.identity == place.identity:
                problem = "is also in `between`: messages would loop"
                raise self.dead_letters.wrong(problem + aliases(place, self.dead_letters))


def as_replicas(topics: list[Place]) -> list[Place]:
    for topic in topics:
        if any(other != topic and other.endpoint == topic.endpoint for other in topics):
            raise topic.wrong("shares its endpoint with another replica")
    return topics


def bind_to_id(message: Message, mark: str) -> None:
    """Marks this one message, and not another that is made from its properties."""
    if message.message_id is None:
        message.message_id = as_id(str(message.origin))
    message.properties[mark] = str(message.message_id)


class _Marking(Step):
    async def apply(self, message: Message) -> Sequence[Message]:
        bind_to_id(message, MARK)
        return [message]


class ReplicaLeg(Leg):
    def __init__(self, task: Task, source: Place, target: Place) -> None:
        super().__init__(task, source, [target])
        self.target = target

    async def intake(self, provisioner: Provisioner) -> Reading:
        await provisioner.require(self.source, Kind.TOPIC)
        rule = EVERYTHING if await self.source.bus.extended() else _NOT_A_COPY
        subscription = self.task.own_subscription(self.source, self.target.endpoint)
        return await self.task.subscribe(provisioner, subscription, rule)

    async def flow(self, provisioner: Provisioner, reading: Reading) -> Flow:
        await provisioner.require(self.target, Kind.TOPIC)
        source = self.source.at(reading.path)
        skip = [own_name(self.task.name, replica.endpoint) for replica in self.task.replicas]
        skip.append(skip_entry(self.task.name))  # for a region that this runner's file lacks
        open_target = partial(self.target.bus.target, self.target.path, skip)
        return Flow(
            source.connector.source,
            [Destination(str(self.target), open_target)],
            self.task.steps + ([] if await self.target.bus.extended() else [_Marking()]),
            dead_letters=await self.task.dead_letter_destination(provisioner, source, source),
            ordered=True,
            lease=await self.task.lease(provisioner, source, source),
        )
