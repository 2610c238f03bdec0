"""What the patterns share: a task, its legs, and the entities that any of them may need."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from trunkline.federation import steps
from trunkline.federation.connectors import Connector, Reading, Role
from trunkline.federation.errors import SetupError
from trunkline.federation.flow import Destination, Flow, Mirroring
from trunkline.federation.lease import LEASE_QUEUE, LEASE_QUEUE_DESCRIPTION, RunnerLease
from trunkline.federation.pace import Pace
from trunkline.federation.place import Place, own_name, refuse_twins
from trunkline.federation.plugins import find_plugin
from trunkline.federation.provision import Provisioner
from trunkline.federation.secrets import Secrets
from trunkline.federation.settings import DurationMs, Number, Settings, lasting
from trunkline.federation.status import LegStatus, Standing
from trunkline.servicebus.addresses import subscription_path
from trunkline.servicebus.entities import LOCK_DURATIONS, MESSAGE_KB_MAX, EntityDescription, Kind
from trunkline.servicebus.rule_descriptions import BooleanFilter, Rule
from trunkline.servicebus.task_entities import read_by

EVERYTHING = Rule("federation", BooleanFilter(True))
_DELIVERY_COUNT_MAX = 2**31 - 1  # never reached, however often runners crash


@dataclass(frozen=True)
class Scope:
    """The rest of the file."""

    endpoints: dict[str, Connector]
    secrets: Secrets
    folder: Path
    mirrors: list["Leg"] = dataclass_field(default_factory=list)  # the links of all mirror tasks
    # Two links that are paired at once would make two mirrors, which cannot be joined.
    pairing_mutex: asyncio.Lock = dataclass_field(default_factory=asyncio.Lock)

    def place(self, address: str, field: str, role: Role, whole: bool = False) -> Place:
        """With `whole`, an endpoint alone stands for its namespace."""
        name, _, path = address.strip().partition("/")
        endpoint = next((each for each in self.endpoints if each.lower() == name.lower()), None)
        if endpoint is None:
            known = ", ".join(self.endpoints)
            raise SetupError(field, f"must begin with the name of an endpoint ({known})")
        try:
            if path or not whole:
                self.endpoints[endpoint].check(path, role)
        except ValueError as error:
            raise SetupError(field, str(error)) from None
        return Place(endpoint, path, self.endpoints[endpoint], field)

    def places(
        self, addresses: Sequence[str], field: str, role: Role, whole: bool = False
    ) -> list[Place]:
        places = [self.place(address, field, role, whole) for address in addresses]
        refuse_twins(places)
        return places


class TaskTable(Settings):
    pattern: str
    steps: list[dict[str, Any]] = Field(default_factory=list)
    dead_letters: str | None = None
    # Of the subscriptions that the task creates. After a crash, ordered work waits this long.
    lock: Annotated[DurationMs, lasting(LOCK_DURATIONS.least, LOCK_DURATIONS.most)] = 15_000
    rate: Number | None = Field(None, ge=0.01, allow_inf_nan=False)  # a second
    claims_prepared: bool = False  # for a key that cannot see what `--prepare` made


class Task(ABC):
    def __init__(self, name: str, table: TaskTable, scope: Scope) -> None:
        self.name = name
        self.field = f"tasks.{name}"
        self.pattern = table.pattern
        self.legs: Sequence[Leg] = ()
        # For finding loops: topics that share every message, and moves that take every message.
        self.replicas: Sequence[Place] = ()
        self.unconditional_moves: Sequence[tuple[Place, Place]] = ()
        self.steps = [self._step(n, step, scope) for n, step in enumerate(table.steps)]
        self.dead_letters = None
        if table.dead_letters is not None:
            field = f"{self.field}.dead_letters"
            self.dead_letters = scope.place(table.dead_letters, field, "target")
        self._lock_ms = table.lock
        self.pairing_mutex = scope.pairing_mutex
        self.claims_prepared = table.claims_prepared
        self.pace = Pace(table.rate) if table.rate else None

    @abstractmethod
    def check_places(self) -> None:
        """Raises SetupError if two places that must differ are one, under whatever names."""

    def description(self, kind: Kind, **fields: Any) -> EntityDescription:
        """Of an entity that only this task reads."""
        return EntityDescription(
            kind,
            lock_duration_ms=self._lock_ms,
            max_delivery_count=_DELIVERY_COUNT_MAX,
            user_metadata=read_by(self.name),
            **fields,
        )

    async def subscribe(self, provisioner: Provisioner, place: Place, rule: Rule) -> Reading:
        await provisioner.subscription(place, self.description(Kind.SUBSCRIPTION), [rule])
        return Reading(self.name, place.path)

    def own_subscription(self, topic: Place, *suffix: str) -> Place:
        return topic.at(subscription_path(topic.path, own_name(self.name, *suffix)))

    async def dead_letter_destination(
        self, provisioner: Provisioner, source: Place, home: Place | None
    ) -> Destination | None:
        """None if the source has a dead-letter queue of its own, and no other was asked for."""
        if self.dead_letters:
            if self.dead_letters.on_bus:
                await provisioner.inspect(self.dead_letters, Kind.QUEUE, Kind.TOPIC)
            return self.dead_letters.destination()
        if home is None or source.connector.has_dead_letters(source.path):
            return None
        queue = home.at(own_name(self.name, "dead-letters"))
        # It must take what was too large for the target, where the namespace allows that.
        roomy = {"max_message_size_kb": MESSAGE_KB_MAX} if await home.bus.extended() else {}
        await provisioner.queue(queue, EntityDescription(Kind.QUEUE), **roomy)
        return queue.destination()

    async def lease(
        self, provisioner: Provisioner, source: Place, home: Place
    ) -> Callable[[], Awaitable[RunnerLease | None]]:
        await provisioner.queue(home.at(LEASE_QUEUE), LEASE_QUEUE_DESCRIPTION)
        # A stream has a position for each task that reads it. A queue has just one order.
        name = source.path if source.on_bus else f"{self.name}:{source}"
        return partial(RunnerLease.acquire, home.bus, name.lower())

    def _step(self, number: int, table: dict[str, Any], scope: Scope) -> steps.Step:
        field = f"{self.field}.steps[{number}]"
        kind: type[steps.Step] = find_plugin(table, field, steps.STEPS, steps.ENTRY_POINT_GROUP)
        return scope.secrets.read(kind, table, field)


class Leg(ABC):
    """One source of a task. Legs run apart, so an endpoint that is away stops only its own."""

    def __init__(self, task: Task, source: Place, targets: Sequence[Place]) -> None:
        self.task = task
        self.source = source
        self.name = str(source)
        self.target_places = targets
        self.targets = [str(target) for target in targets]

    @abstractmethod
    async def intake(self, provisioner: Provisioner) -> Reading:
        """Prepares the source alone, so that it collects messages while a target is away."""

    @abstractmethod
    async def flow(self, provisioner: Provisioner, reading: Reading) -> Flow | Mirroring:
        """Prepares the targets and whatever else the leg needs, and says how messages flow."""

    async def measure(self, reading: Reading, status: LegStatus) -> None:
        status.backlog = await self.source.connector.backlog(reading)

    async def standings(self) -> list[Standing]:
        """One for each direction."""
        provisioner = Provisioner(acts=False)
        reading = await self.intake(provisioner)
        if provisioner.changes:
            return [Standing(remarks=["No runner has set it up yet."])]
        connector = self.source.connector
        messages = await connector.backlog(reading)
        return [Standing(messages, await connector.waited_s(reading) if messages else messages)]
