"""What a file asks of a namespace, whatever its format."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from trunkline.servicebus.entities import AuthorizationRule, Kind
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.rule_descriptions import Rule


@dataclass(frozen=True)
class Declaration:
    where: str  # in the file, for errors
    path: str
    kind: Kind
    # By the fields of EntityDescription. None: it must exist already, and its settings stay.
    stated: Mapping[str, Any] | None = field(default_factory=dict)
    rules: tuple[Rule, ...] | None = None  # None: left to the applications
    keys: tuple[AuthorizationRule, ...] = ()  # beside those that it has. Secrets may be empty
    adds_rules: bool = False  # as Resource Manager does: of the others, only $Default goes
    # What stays as it is unless stated. The status does, so that a restart enables nothing.
    kept: frozenset[str] = frozenset({"status"})


@dataclass(frozen=True)
class Manifest:
    declarations: tuple[Declaration, ...] = ()  # a topic comes before its subscriptions
    keys: tuple[AuthorizationRule, ...] = ()  # of the namespace
    name: str | None = None  # of the namespace
    premium: bool | None = None  # the tier whose defaults it takes. None: the namespace's
    remarks: tuple[str, ...] = ()  # what was passed over, for the user
    unread: tuple[str, ...] = ()  # parts that may declare more entities, so nothing may be pruned
    respell: Callable[[str], str] = str  # puts Azure's names for fields in the file's spelling
    existing: frozenset[str] = frozenset()  # paths in lower case, which it uses without declaring
    kinds: frozenset[Kind] = frozenset(Kind)  # those that its format can declare
    network_limits: tuple[str, ...] = ()  # its settings that say who may connect


def mistake(description: str) -> BusError:
    """Something in a file that its author must mend."""
    return BusError(Fault.ARGUMENT, description)


@contextmanager
def blaming(where: str, respell: Callable[[str], str] = str) -> Iterator[None]:
    """Puts a place in the file before the text of an error."""
    try:
        yield
    except BusError as error:
        raise BusError(error.fault, f"{where}: {respell(error.description)}") from None
