"""Commands, replies and events as MessagePack.

An object is an array: a marker with its class's name, then its attributes. Only the classes that
are listed here can be made. A value of one of AMQP's own types, such as a property to modify,
travels in AMQP's encoding and so keeps its type.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import cache, partial
from operator import attrgetter
from typing import Any

import msgpack

from trunkline.amqp import decoder, encoder
from trunkline.model import commands, operations
from trunkline.model.messages.incoming import Incoming
from trunkline.model.messages.provenance import Provenance
from trunkline.model.messages.rendering import ReceivedMessage
from trunkline.model.records import Copy
from trunkline.model.store import StoreGauges
from trunkline.model.timings import Timings
from trunkline.servicebus.entities import EntityCounts

_FRAMES_VERSION = 1  # of the frames in peers.py
_MARKER = 0
_AMQP = 1

# Dataclasses and enums. A test fails if a command, or a type that it names, is missing.
COMMANDS: tuple[type[Any], ...] = (
    *(commands.Send, commands.Reserve, commands.Cancel, commands.Take, commands.Consume),
    *(commands.Restore, commands.TakeDeferred, commands.Settle, commands.Renew, commands.Peek),
    *(commands.DeleteBatch, commands.LockSession, commands.LockNextSessions, commands.RenewSession),
    *(commands.ReleaseSession, commands.GetSessionState, commands.SetSessionState),
    *(commands.ListSessions, commands.Transact, commands.Count, commands.Touch, commands.CatchUp),
    *(commands.Retire, commands.PayloadsInUse, commands.ReadTransfers, commands.AcceptTransfers),
    *(commands.AckTransfers, operations.Survey, operations.Search, operations.CountMatches),
    *(operations.Purge, operations.Redrive, operations.SetAsideDamaged, operations.BreakLock),
    *(operations.BreakSessionLock, operations.FindSessions, operations.DescribeSessions),
    commands.Recall,
    *(operations.Measure, operations.MeasureStore),
)
_VALUES: tuple[type[Any], ...] = (
    *(commands.SessionLock, commands.Offer, commands.Verdict, commands.Uses),
    *(commands.TransferMessage, commands.Ready, commands.SessionLost, commands.TransfersReady),
    *(commands.Availability, commands.PayloadsReleased, operations.MessageState),
    *(operations.Selection, operations.ScanChunk, operations.Found, operations.ScanResult),
    *(operations.Extent, operations.Amendment, operations.SessionFacts, operations.Levels),
    *(EntityCounts, StoreGauges, Timings),
)
# Compiled classes have no __dict__ and cannot be made without __init__, so each needs a blank.
BLANKS: dict[type, Callable[[], Any]] = {
    Incoming: lambda: Incoming(b""),
    Provenance: lambda: Provenance(None, None, False),
    Copy: lambda: Copy(0, 0, 0, 0, 0),
    ReceivedMessage: lambda: ReceivedMessage(0, b"", b"", None),
}


class Shape:
    def __init__(
        self, kind: type, names: Sequence[str], make: Callable[[list[Any]], Any] | None = None
    ) -> None:
        self.kind = kind
        self.names = names
        self.marker = msgpack.ExtType(_MARKER, kind.__name__.encode())
        self.make = make or (lambda values: kind(**dict(zip(names, values, strict=True))))
        self.values: Callable[[Any], Sequence[Any]] = (
            attrgetter(*names) if len(names) > 1 else lambda it: [getattr(it, n) for n in names]
        )


@cache
def shapes() -> dict[type, Shape]:
    found = {tuple: Shape(tuple, (), tuple)}
    found[tuple].values = tuple
    return found | {shape.kind: shape for shape in (*_plain_shapes(), *_declared_shapes())}


@cache
def fingerprint() -> str:
    """Nodes that differ in this would misread each other."""
    layout = sorted((kind.__name__, *shape.names) for kind, shape in shapes().items())
    return hashlib.sha256(repr((_FRAMES_VERSION, layout)).encode()).hexdigest()[:16]


def packer() -> Callable[[Any], bytes]:
    known = shapes()

    def flatten(value: Any) -> Any:
        shape = known.get(type(value))
        if shape is None:
            return msgpack.ExtType(_AMQP, encoder.encode(value))
        return [shape.marker, *shape.values(value)]

    pack: Callable[[Any], bytes] = msgpack.Packer(
        default=flatten, strict_types=True, unicode_errors="surrogatepass"
    ).pack
    return pack


def unpacker() -> Any:
    """`feed` it bytes, and iterate over it for the values that are complete."""
    by_name = {shape.marker.data: shape for shape in shapes().values()}

    def extension(code: int, data: bytes) -> Any:
        return by_name[data] if code == _MARKER else decoder.decode(data)[0]

    def array(items: list[Any]) -> Any:
        return items[0].make(items[1:]) if items and type(items[0]) is Shape else items

    return msgpack.Unpacker(
        ext_hook=extension,
        list_hook=array,
        strict_map_key=False,
        unicode_errors="surrogatepass",
        max_buffer_size=0,
    )


def _plain_shapes() -> Iterator[Shape]:
    for kind, blank in BLANKS.items():
        sample = blank()
        names = [n for n in dir(sample) if n[0] != "_" and not callable(getattr(sample, n))]
        yield Shape(kind, names, partial(_fill, blank, names))


def _declared_shapes() -> Iterator[Shape]:
    for kind in (*COMMANDS, *_VALUES):
        if issubclass(kind, Enum):
            yield Shape(kind, ["name"], partial(_member, kind))
        else:
            yield Shape(kind, [field.name for field in dataclasses.fields(kind)])


def _fill(blank: Callable[[], Any], names: list[str], values: list[Any]) -> Any:
    made = blank()
    for name, value in zip(names, values, strict=True):
        setattr(made, name, value)
    return made


def _member(kind: type[Enum], values: list[Any]) -> Enum:
    return kind[values[0]]
