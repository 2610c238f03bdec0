"""Copies a topic to a standby, where copies expire or go when the primary's are finished.

Completions travel one way only. Were they mirrored back, purging the standby would empty the
primary.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import Field

from trunkline.amqp.errors import DecodeError
from trunkline.amqp.message import read_value
from trunkline.federation.connectors import Failures, Reading, Target
from trunkline.federation.errors import Rejected
from trunkline.federation.flow import Destination, Flow
from trunkline.federation.message import Message
from trunkline.federation.patterns.replica import BetweenTask, PairTable, ReplicaLeg, as_replicas
from trunkline.federation.patterns.task import Leg, Scope
from trunkline.federation.place import Place, own_name
from trunkline.federation.provision import Provisioner
from trunkline.federation.settings import DurationMs
from trunkline.federation.splice import HEADER_TTL_MS_MAX
from trunkline.federation.steps import Step
from trunkline.servicebus.addresses import subscription_path
from trunkline.servicebus.entities import EntityDescription, Kind, Status
from trunkline.servicebus.errors import Fault, ignoring
from trunkline.servicebus.extensions import RETIRE_MAX
from trunkline.servicebus.task_entities import PREFIX

_NEEDS_KEEP = 'is not on Trunkline, so completions cannot be mirrored: set `keep = "2m"`'


class _Table(PairTable):
    keep: DurationMs | None = Field(None, ge=1000, le=HEADER_TTL_MS_MAX)


class ActivePassive(BetweenTask):
    def __init__(self, name: str, raw: dict[str, Any], scope: Scope) -> None:
        table = _Table.read(raw, f"tasks.{name}", scope.folder)
        super().__init__(name, table, scope)
        self.keep_ms = table.keep
        self.replicas = self.primary, self.standby = as_replicas(self.between)
        self.completions = self.primary.at(own_name(name, "completions"))
        self.legs = [_CopyLeg(self, self.primary, self.standby)]
        if self.keep_ms is None:
            self.legs = [*self.legs, _CompletionLeg(self, self.completions, [self.standby])]

    async def report_completions(self, provisioner: Provisioner) -> None:
        await provisioner.require(self.primary, Kind.TOPIC)
        if self.keep_ms is not None:
            await self.stop_reporting(provisioner, self.primary)
            return
        if not await self.primary.bus.extended():
            raise self.primary.wrong(_NEEDS_KEEP)
        await provisioner.queue(self.completions, self.description(Kind.QUEUE))
        for place, found in await _consumers(self.primary):
            if found.completion_feed not in (None, self.completions.path):
                raise place.wrong(f"already reports its completions to {found.completion_feed}")
            await provisioner.update(place, found, completion_feed=self.completions.path)

    async def stop_reporting(self, provisioner: Provisioner, topic: Place) -> None:
        for place, found in await _consumers(topic):
            if found.completion_feed == self.completions.path:
                await provisioner.update(place, found, completion_feed=None)

    async def prepare_standby(self, provisioner: Provisioner) -> None:
        await provisioner.require(self.standby, Kind.TOPIC)
        if self.keep_ms is None and not await self.standby.bus.extended():
            raise self.standby.wrong(_NEEDS_KEEP)
        await self._end_former_role(provisioner)
        ours = f"Standby copy, kept by the federation task {self.name}."
        for place, found in await _consumers(self.primary):
            twin = self.standby.at(self.standby.path + place.path[len(self.primary.path) :])
            present = await twin.bus.describe(twin.path)
            if present is None or present.user_metadata == ours:
                description = replace(
                    found,
                    status=Status.ACTIVE,
                    auto_delete_on_idle_ms=None,  # a standby is idle until the day it is needed
                    dead_letter_on_expiry=found.dead_letter_on_expiry and self.keep_ms is None,
                    forward_dead_letters_to=None,
                    completion_feed=None,
                    user_metadata=ours,
                )
                rules = await place.bus.admin.rules(place.path)
                await provisioner.subscription(twin, description, rules)

    async def _end_former_role(self, provisioner: Provisioner) -> None:
        """If the two were swapped in the file, stops the standby's copying and reporting."""
        outgoing = self.own_subscription(self.standby, self.primary.endpoint)
        if record := await outgoing.bus.admin.find(outgoing.path):
            if record.counts.total:
                raise outgoing.wrong(
                    f"holds {record.counts.total} messages that never reached {self.primary}. "
                    "Swap the two back until the backlog is 0"
                )
            await provisioner.delete(outgoing)
        await self.stop_reporting(provisioner, self.standby)


async def _consumers(topic: Place) -> list[tuple[Place, EntityDescription]]:
    """The subscriptions that applications read."""
    return [
        (topic.at(subscription_path(topic.path, each.name)), each.description)
        for each in await topic.bus.admin.subscriptions(topic.path)
        if not each.name.startswith(f"{PREFIX}.") and not each.description.forward_to
    ]


class _Expiring(Step):
    """Set here and not by a rule, under which copies would expire while the link is down."""

    keep_ms: int

    async def apply(self, message: Message) -> Sequence[Message]:
        message.ttl_ms = min(message.ttl_ms or self.keep_ms, self.keep_ms)
        return [message]


class _CopyLeg(ReplicaLeg):
    task: ActivePassive

    async def intake(self, provisioner: Provisioner) -> Reading:
        # This comes first, or a message could be copied and its completion go unreported.
        await self.task.report_completions(provisioner)
        return await super().intake(provisioner)

    async def flow(self, provisioner: Provisioner, reading: Reading) -> Flow:
        await self.task.prepare_standby(provisioner)
        flow = replace(await super().flow(provisioner, reading), upkeep=self._follow_changes)
        if self.task.keep_ms is None:
            return replace(flow, open_source=partial(self.source.bus.source, publications=True))
        return replace(flow, steps=[*flow.steps, _Expiring(keep_ms=self.task.keep_ms)])

    async def _follow_changes(self) -> None:
        provisioner = Provisioner(acts=True)
        await self.task.report_completions(provisioner)
        await self.task.prepare_standby(provisioner)


class _CompletionLeg(Leg):
    task: ActivePassive

    async def intake(self, provisioner: Provisioner) -> Reading:
        await self.task.report_completions(provisioner)
        return Reading(self.task.name, self.source.path)

    async def flow(self, provisioner: Provisioner, reading: Reading) -> Flow:
        await self.task.prepare_standby(provisioner)
        return Flow(self.source.connector.source, [Destination(self.targets[0], self._open)])

    async def _open(self) -> Target:
        await self.task.standby.bus.extended()  # fails if the standby is away
        return _Retiring(self.task.standby)


class _Retiring(Target):
    def __init__(self, standby: Place) -> None:
        self._standby = standby

    async def send(self, messages: Sequence[Message]) -> Failures:
        finished: dict[str, list[str]] = defaultdict(list)
        refusals = {}
        for index, message in enumerate(messages):
            match _value(message):
                case {"subscription": str(name), "origins": [*origins]} if all(
                    isinstance(origin, str) for origin in origins
                ):
                    finished[name] += origins
                case _:
                    refusals[index] = Rejected("NotACompletion", "The broker did not write this.")
        for name, origins in finished.items():
            path = subscription_path(self._standby.path, name)
            with ignoring(Fault.NOT_FOUND):  # no subscription, so no copies in it
                for at in range(0, len(origins), RETIRE_MAX):
                    await self._standby.bus.retire(path, origins[at : at + RETIRE_MAX])
        return refusals

    async def close(self) -> None:
        """The connection belongs to the endpoint."""


def _value(message: Message) -> Any:
    try:
        return read_value(message.amqp.body)
    except DecodeError:
        return None
