"""A namespace's entities as they are, or as they will be."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from trunkline.servicebus.addresses import resource_path
from trunkline.servicebus.entities import AuthorizationRule, EntityDescription, Kind
from trunkline.servicebus.rule_descriptions import Rule

FEDERATION = "federation"

_FEDERATION_PREFIX = "federation."
_STANDBY_METADATA = "Standby copy, kept by the federation task "


@dataclass(frozen=True)
class Definition:
    """All that makes one entity what it is, without its messages."""

    path: str
    description: EntityDescription
    rules: tuple[Rule, ...] = ()
    maker: str | None = None  # see `maker_of`
    is_mirrored: bool = False  # by a task of its own, and not with the whole namespace

    @property
    def kind(self) -> Kind:
        return self.description.kind

    @property
    def name(self) -> str:
        """The path, or for a subscription its last segment."""
        return self.path.rpartition("/")[2] if self.topic else self.path

    @property
    def topic(self) -> str | None:
        return self.path.rsplit("/", 2)[0] if self.kind is Kind.SUBSCRIPTION else None


@dataclass(frozen=True)
class Traits:
    """What about a namespace decides an entity's settings, whatever a file says."""

    premium: bool = False
    partitioned: bool | None = None  # None: each queue and topic chooses
    is_azure: bool = False  # or anything else that has only Azure's administration API


@dataclass(frozen=True)
class Topology:
    entities: Mapping[str, Definition] = field(default_factory=dict)  # see `by_path`
    keys: tuple[AuthorizationRule, ...] = ()  # of the namespace, without their secrets
    traits: Traits = Traits()
    stamp: str = ""  # differs once any of this has changed

    def find(self, path: str) -> Definition | None:
        return self.entities.get(path.lower())


def by_path(definitions: Iterable[Definition]) -> dict[str, Definition]:
    """By path in lower case, and in that order, so a topic precedes its subscriptions."""
    return dict(sorted({each.path.lower(): each for each in definitions}.items()))


def maker_of(path: str, description: EntityDescription) -> str | None:
    """Who created the entity for their own use. No file is expected to name such an entity."""
    name = path.rpartition("/")[2] if description.kind is Kind.SUBSCRIPTION else path
    if is_federations(name) or (description.user_metadata or "").startswith(_STANDBY_METADATA):
        return FEDERATION
    return "JMS" if description.created_by else None


def is_federations(name: str | None) -> bool:
    return resource_path(name or "").lower().startswith(_FEDERATION_PREFIX)
