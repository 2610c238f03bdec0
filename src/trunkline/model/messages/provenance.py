"""What a sender says, in Trunkline's own annotations, of where a message comes from."""

from typing import Any, Final

from trunkline.servicebus import extensions as names
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.positions import Position, unpack_position

SKIP_MAX: Final = 100


class Provenance:
    def __init__(self, origin: str | None, position: bytes | None, repeats_id: bool) -> None:
        self.origin = origin
        self.position = position  # see servicebus/positions.py
        self.repeats_id = repeats_id
        # The `Grant.principal` that sent it, or one name for all who have Manage. Origins and
        # positions of different senders never meet, so that one cannot suppress another's
        # messages. None until `SendRights.vouch` has checked the sender's rights.
        self.sender: str | None = None
        # It seems to be a dead letter, but nobody with the right says so. If its id has been seen,
        # it can be neither stored nor dropped.
        self.refuse_if_seen = False
        self._unpacked: Position | None = None

    def unpacked_position(self) -> Position | None:
        if self._unpacked is None and self.position is not None:
            self._unpacked = unpack_position(self.position)
        return self._unpacked


def read_provenance(origin: str | None, annotations: dict[Any, Any]) -> Provenance:
    position, repeats_id = annotations.get(names.POSITION), annotations.get(names.REPEATS_ID)
    if origin is None and (position is not None or repeats_id is not None):
        raise _wrong(f"{names.POSITION} and {names.REPEATS_ID} go with {names.ORIGIN}.")
    provenance = Provenance(origin, position if isinstance(position, bytes) else None, False)
    if position is not None and not _is_valid(provenance.unpacked_position()):
        raise _wrong(f"{names.POSITION} is not a position.")
    if repeats_id is None:
        if position is None and origin is not None:
            provenance.repeats_id = names.implies_repeated_id(origin)
    elif isinstance(repeats_id, bool):
        provenance.repeats_id = repeats_id
    else:
        raise _wrong(f"{names.REPEATS_ID} must be true or false.")
    return provenance


def read_skip(skip: Any) -> list[str]:
    if not isinstance(skip, list) or len(skip) > SKIP_MAX:
        raise _wrong(f"{names.SKIP_SUBSCRIPTIONS} must be a list of up to {SKIP_MAX} names.")
    return [(n.decode(errors="replace") if isinstance(n, bytes) else str(n)).lower() for n in skip]


def _is_valid(position: Position | None) -> bool:
    return (
        position is not None
        and 0 <= position.watermark <= position.number
        and min(position.era, position.enqueued_ms) >= 0
    )


def _wrong(description: str) -> BusError:
    return BusError(Fault.ARGUMENT, description)
