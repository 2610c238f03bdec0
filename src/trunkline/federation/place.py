"""An address in the file, such as `eu/orders`: an endpoint, and a path at it."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from trunkline.federation.connectors import Connector, Target
from trunkline.federation.connectors.servicebus import ServiceBus
from trunkline.federation.errors import SetupError
from trunkline.federation.flow import Destination
from trunkline.servicebus.task_entities import PREFIX

NAME_CHARS_MAX = 50


@dataclass(frozen=True)
class Place:
    endpoint: str
    path: str
    connector: Connector = field(compare=False, repr=False)
    named_in: str = field(compare=False)  # the field of the file

    def __str__(self) -> str:
        return f"{self.endpoint}/{self.path}".removesuffix("/")

    @property
    def identity(self) -> str:
        """Equal for two addresses of one place, even through different endpoints."""
        system = self.connector.identity or self.endpoint
        return f"{type(self.connector).__name__} {system}/{self.path}".lower().removesuffix("/")

    @property
    def on_bus(self) -> bool:
        return isinstance(self.connector, ServiceBus)

    @property
    def bus(self) -> ServiceBus:
        if not isinstance(self.connector, ServiceBus):
            raise self.wrong("is not in a Service Bus namespace")
        return self.connector

    def at(self, path: str) -> "Place":
        return replace(self, path=path)

    def wrong(self, problem: str) -> SetupError:
        return SetupError(self.named_in, f"{self} {problem}")

    def destination(self) -> Destination:
        return Destination(str(self), self._open)

    async def _open(self) -> Target:
        return await self.connector.target(self.path)


def refuse_twins(places: Iterable[Place]) -> None:
    seen: dict[str, Place] = {}
    for place in places:
        if (twin := seen.setdefault(place.identity, place)) is not place:
            raise SetupError(place.named_in, f"names the same place twice{aliases(twin, place)}")


def aliases(one: Place, other: Place) -> str:
    """For an error: why two addresses are one place, where the file does not show it."""
    if one.endpoint == other.endpoint:
        return ""
    return f" (the endpoints {one.endpoint} and {other.endpoint} lead to the same system)"


def own_name(*parts: str) -> str:
    """The name of an entity that a task creates, short enough for a subscription."""
    name = ".".join([PREFIX, *parts]).lower()
    if len(name) <= NAME_CHARS_MAX:
        return name
    return f"{name[: NAME_CHARS_MAX - 13]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
