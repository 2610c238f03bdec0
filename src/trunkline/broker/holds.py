"""The holds that a broker knows of (see `model.holds`). Like locks, they end with it."""

from typing import Final

from trunkline.model.holds import HOLD_MS, Hold, Renewal
from trunkline.servicebus.errors import BusError, Fault

# A new broker grants nothing for this long, so that earlier holders are heard first.
SETTLING_MS: Final = 500
_SWEEP_EVERY_MS: Final = 500


class _Held:
    def __init__(self, hold: Hold) -> None:
        self.id = hold.id
        self.terms = hold.terms
        self.holders: dict[str, int] = {}  # each with its end

    def admits(self, hold: Hold) -> bool:
        return hold.holder in self.holders or (hold.terms is not None and hold.terms == self.terms)


class HoldTable:
    def __init__(self, started_ms: int) -> None:
        self._started_ms = started_ms
        self._swept_ms = started_ms
        self._by_name: dict[str, _Held] = {}

    def __len__(self) -> int:
        return len(self._by_name)

    def take(self, hold: Hold, now_ms: int) -> str:
        if 0 <= now_ms - self._started_ms < SETTLING_MS:
            raise BusError(Fault.BUSY, "The store has only just opened. Try again.")
        held = self._find(hold, now_ms)
        if held.holders and not held.admits(hold):
            if held.terms is None:
                use = "an unshared consumer"
            else:
                use = "consumers" if hold.terms is None else "consumers with another selector"
            raise BusError(Fault.RESOURCE_LOCKED, f"'{hold.name}' is in use by {use}.")
        held.holders[hold.holder] = now_ms + HOLD_MS
        return held.id

    def release(self, hold: Hold, now_ms: int) -> bool:
        self._sweep(now_ms)
        held = self._by_name.get(hold.name.lower())
        if held is None or held.holders.pop(hold.holder, None) is None or held.holders:
            return False
        del self._by_name[hold.name.lower()]
        return True

    def renew(self, holds: list[Hold], asked: list[str], now_ms: int) -> Renewal:
        self._sweep(now_ms)
        lost = []
        for hold in holds:
            held = self._find(hold, now_ms)
            if held.id == hold.id and (not held.holders or held.admits(hold)):
                held.holders[hold.holder] = now_ms + HOLD_MS
            else:
                lost.append(hold.holder)
        live = {held.id for held in self._by_name.values()}
        return Renewal(lost, [each for each in asked if each in live])

    def _find(self, hold: Hold, now_ms: int) -> _Held:
        self._sweep(now_ms)
        name = hold.name.lower()
        return self._by_name.get(name) or self._by_name.setdefault(name, _Held(hold))

    def _sweep(self, now_ms: int) -> None:
        if abs(now_ms - self._swept_ms) < _SWEEP_EVERY_MS:
            return
        self._swept_ms = now_ms
        for name, held in list(self._by_name.items()):
            held.holders = {holder: end for holder, end in held.holders.items() if end > now_ms}
            if not held.holders:
                del self._by_name[name]
