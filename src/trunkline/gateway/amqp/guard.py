"""The credentials of one connection, and the links that depend on them."""

import math
import sys
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Protocol

from trunkline.gateway.auth import RIGHT_REFUSED, SIGN_IN_REFUSED, Grant, lacking
from trunkline.gateway.turns import in_turns
from trunkline.model.audit.records import Actor
from trunkline.model.clock import Alarm, Clock
from trunkline.servicebus.entities import Right
from trunkline.servicebus.errors import BusError, Fault

TOKEN_WAIT_MS = 20_000
TOKENS_MAX = 20_000
_PRINCIPALS_MAX = 8
_PRINCIPAL_CHARS_MAX = 300
_TOKEN_BYTES = 1536  # besides its texts

Need = tuple[str, tuple[Right, ...]]  # a path, and rights of which any one will do


class Guarded(Protocol):
    def fail(self, error: BusError) -> None: ...


class Guard:
    def __init__(
        self, clock: Clock, close: Callable[[BusError], None], count: Callable[[int], None]
    ) -> None:
        """`count` gets each change in the tokens' memory, and may raise to refuse a rise."""
        self.held_bytes = 0
        self.address: str | None = None  # the client's, once it has connected
        self.log_refusal: Callable[[str, str | None, str], None] = lambda *_: None
        self.principals: list[str] = []  # the latest that have signed in, even if they have ended
        self._count = count
        self._clock = clock
        self._close = close
        self._grants: dict[str, dict[str, Grant]] = {}  # by audience, then by the key's name
        # Where grants allow the same, only the longest-lived is here, which keeps `find` quick.
        self._by_scope: dict[str, dict[Hashable, Grant]] = {}
        self._links: dict[Guarded, tuple[Need, ...]] = {}
        self._alarm: Alarm | None = None
        self._deadline_ms: int | None = clock.now_ms() + TOKEN_WAIT_MS  # while there is no grant
        self._review_by(self._deadline_ms)

    def put(self, audience: str, grant: Grant) -> None:
        """A new token from the same key for the same audience replaces the old one."""
        audience = audience.lower()
        if audience not in self._grants and len(self._grants) >= TOKENS_MAX:
            raise BusError(Fault.QUOTA, f"A connection may hold tokens for {TOKENS_MAX} audiences.")
        replaced = self._grants.get(audience, {}).get(grant.name)
        self._hold(_size_of(audience, grant) - (_size_of(audience, replaced) if replaced else 0))
        self._grants.setdefault(audience, {})[grant.name] = grant
        self._index(grant)
        if (principal := grant.principal[:_PRINCIPAL_CHARS_MAX]) not in self.principals:
            self.principals = [*self.principals, principal][-_PRINCIPALS_MAX:]
        if replaced is not None and self._by_scope[replaced.scope][replaced.powers] is replaced:
            self._reindex()
        self._deadline_ms = None
        if grant.expires_ms is not None:
            self._review_by(grant.expires_ms)
        if replaced is not None:
            self._review_by(self._clock.now_ms() + 1000)  # the new one may allow less

    def has_token(self) -> bool:
        return bool(self._grants)

    def find(self, path: str, right: Right) -> Grant | None:
        return next((grant for grant in self._candidates(path) if grant.allows(path, right)), None)

    def require(self, path: str, *rights: Right) -> None:
        if not any(self.find(path, right) for right in rights):
            raise self.refuse(path, rights[0])

    def refuse(self, path: str, right: Right, purpose: str = "") -> BusError:
        """The error for a right that it lacks, which is logged."""
        error = lacking(path, right, purpose)
        self.log_refusal(RIGHT_REFUSED, ", ".join(self.principals) or None, error.description)
        return error

    def actor(self, path: str, right: Right) -> Actor:
        """Requires the right, and names the credential that has it."""
        grant = self.find(path, right)
        if grant is None:
            raise self.refuse(path, right)
        return Actor(grant.principal, self.address, "amqp", partial(self.require, path, right))

    def protect(self, link: Guarded, *needs: Need) -> None:
        """The link fails as soon as one of its needs is no longer met."""
        for path, rights in needs:
            self.require(path, *rights)
        self._links[link] = needs

    def release(self, link: Guarded) -> None:
        self._links.pop(link, None)

    def review(self, keys_changed: bool = False) -> None:
        self.stop()
        now_ms = self._clock.now_ms()
        self._drop_ended(now_ms, keys_changed)
        self._reindex()
        in_turns(list(self._links), self._review_link)
        if self._grants:
            ends = [grant.expires_ms for grant in self._all() if grant.expires_ms]
            if ends:
                self._review_by(min(ends))
        elif self._deadline_ms is not None and self._deadline_ms <= now_ms:
            reason = f"No valid token came within {TOKEN_WAIT_MS // 1000} s."
            self.log_refusal(SIGN_IN_REFUSED, ", ".join(self.principals) or None, reason)
            self._close(BusError(Fault.UNAUTHORIZED, reason))
        else:
            self._deadline_ms = self._deadline_ms or now_ms + TOKEN_WAIT_MS
            self._review_by(self._deadline_ms)

    def stop(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
            self._alarm = None

    def _review_link(self, link: Guarded) -> None:
        try:
            for path, rights in self._links.get(link, ()):
                self.require(path, *rights)
        except BusError as error:
            link.fail(error)

    def _all(self) -> Iterator[Grant]:
        for grants in self._grants.values():
            yield from grants.values()

    def _candidates(self, path: str) -> Iterator[Grant]:
        """The grants that may cover the path, the likeliest first."""
        scope = path.lower()
        yield from self._grants.get(scope, {}).values()
        while True:
            yield from self._by_scope.get(scope, {}).values()
            if not scope:
                return
            scope = scope.rpartition("/")[0]

    def _index(self, grant: Grant) -> None:
        alike = self._by_scope.setdefault(grant.scope, {})
        known = alike.get(grant.powers)
        if known is None or (grant.expires_ms or math.inf) >= (known.expires_ms or math.inf):
            alike[grant.powers] = grant

    def _reindex(self) -> None:
        self._by_scope = {}
        for grant in self._all():
            self._index(grant)

    def _hold(self, size: int) -> None:
        self._count(size)
        self.held_bytes += size

    def _drop_ended(self, now_ms: int, keys_changed: bool) -> None:
        for audience, grants in list(self._grants.items()):
            for name, grant in list(grants.items()):
                expired = grant.expires_ms is not None and grant.expires_ms <= now_ms
                if expired or (keys_changed and grant.is_revoked()):
                    del grants[name]
                    self._hold(-_size_of(audience, grant))
            if not grants:
                del self._grants[audience]

    def _review_by(self, when_ms: int) -> None:
        if self._alarm is None or when_ms < self._alarm.when_ms:
            self.stop()
            self._alarm = self._clock.call_at(when_ms, self.review)


def _size_of(audience: str, grant: Grant) -> int:
    """A grant keeps copies of both texts."""
    return _TOKEN_BYTES + 3 * (sys.getsizeof(audience) + sys.getsizeof(grant.scope))
