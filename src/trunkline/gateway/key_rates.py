"""Holding a key to its limit of messages a second.

A key has a *bucket* that fills at that rate, and holds one second's worth. A send is let in while
the bucket has one message left, and then takes all that it needs, so a batch above the limit is not
refused for ever: it leaves a debt.

Every node keeps the whole bucket, and tells the others what it has taken. So a client gets all of
its limit on any node, and no send waits for another node. What several take at the same moment
becomes a debt for all of them.
"""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from trunkline.model.catalogue import Catalogue, Entity
from trunkline.model.clock import Clock
from trunkline.routing.nodes import Nodes
from trunkline.servicebus.entities import AuthorizationRule, Right
from trunkline.servicebus.errors import BusError, Fault

TELL_EVERY_S = 0.05
_CALL = "keys.spent"


class KeyRate(NamedTuple):
    name: str
    digest: str  # tells apart the keys of several entities that have one name
    per_second: int


# A link outlives its token by a moment. It must not be free of the token's limit meanwhile.
_NO_RIGHT = KeyRate("", "", 0)


class Limited(Protocol):
    def key_rate(self, path: str) -> KeyRate | None: ...


FindGrant = Callable[[str, Right], Limited | None]


@lru_cache(maxsize=1024)
def rate_of(key: AuthorizationRule) -> KeyRate | None:
    if not key.messages_per_second:
        return None
    digest = hashlib.sha256(key.primary_key.encode()).hexdigest()[:16]
    return KeyRate(key.name, digest, key.messages_per_second)


class KeyRates:
    def __init__(self, catalogue: Catalogue, clock: Clock) -> None:
        self._catalogue = catalogue
        self._clock = clock
        self._limiting: set[int] = set()  # the entities that have a limited key; 0: the namespace
        self._buckets: dict[KeyRate, tuple[float, int]] = {}  # how full each was, and when
        self._nodes: Nodes | None = None
        self._untold: Counter[KeyRate] = Counter()
        self._is_telling = False
        for entity in (None, *catalogue.entities()):
            self._note_change(None, entity)
        catalogue.watch(self._note_change)

    def share_with(self, nodes: Nodes) -> None:
        if nodes.id:
            self._nodes = nodes
            nodes.answer(_CALL, self._hear)

    def find(self, find_grant: FindGrant, path: str) -> KeyRate | None:
        """The limit on sending to `path`. While no key has one, this costs nothing."""
        if not self._limiting:
            return None
        grant = find_grant(path, Right.SEND)
        return grant.key_rate(path) if grant else _NO_RIGHT

    def admit(self, find_grant: FindGrant, path: str, count: int) -> None:
        if rate := self.find(find_grant, path):
            self.spend(rate, count)

    def spend(self, rate: KeyRate, count: int) -> None:
        """Raises BusError if the key must wait."""
        if rate is _NO_RIGHT:
            raise BusError(Fault.UNAUTHORIZED, "Unauthorized access. The 'Send' claim has ended.")
        if (left := self._left(rate)) < 1:
            wait_s = (1 - left) / rate.per_second
            raise BusError(
                Fault.BUSY,
                f"The request was terminated because the key '{rate.name}' is being throttled. "
                f"It may send {rate.per_second} messages a second. "
                f"Please wait {int(wait_s) + 1} seconds and try again.",
            )
        self._buckets[rate] = left - count, self._clock.now_ms()
        if self._nodes is not None:
            self._untold[rate] += count
            if not self._is_telling:
                self._is_telling = True
                asyncio.get_running_loop().call_soon(self._tell, self._nodes)

    def _left(self, rate: KeyRate) -> float:
        left, then_ms = self._buckets.get(rate, (rate.per_second, 0))
        now_ms = self._clock.now_ms()
        if now_ms < then_ms:  # the clock was set back, and the bucket must not wait for it
            self._buckets[rate] = left, now_ms
        return min(left + max(now_ms - then_ms, 0) * rate.per_second / 1000, rate.per_second)

    def _tell(self, nodes: Nodes) -> None:
        spent, self._untold = self._untold, Counter()
        self._is_telling = bool(spent)
        if spent:
            nodes.tell(_CALL, [[*rate, count] for rate, count in spent.items()])
            asyncio.get_running_loop().call_later(TELL_EVERY_S, self._tell, nodes)

    def _hear(self, news: Any) -> None:
        for *fields, count in news:
            rate = KeyRate(*fields)
            self._buckets[rate] = self._left(rate) - count, self._clock.now_ms()

    def _note_change(self, old: Entity | None, new: Entity | None) -> None:
        entity = new or old
        keys = new.description.authorization_rules if new else () if old else self._catalogue.keys
        owner = entity.id if entity else 0
        if owner in self._limiting:  # a full bucket is the same as none, and its key may be gone
            buckets = list(self._buckets.items())
            self._buckets = {r: held for r, held in buckets if self._left(r) < r.per_second}
            self._limiting.remove(owner)
        if any(key.messages_per_second for key in keys):
            self._limiting.add(owner)
