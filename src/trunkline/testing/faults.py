"""What can be made to go wrong, and which of a broker's commands each fault is waiting for."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from trunkline.model import commands, lanes
from trunkline.model.admin.entity_checks import invalid
from trunkline.model.catalogue import Entity
from trunkline.model.commands import Command, SessionLock, Settle, Verdict
from trunkline.model.operations import BreakSessionLock

INJECTIONS_MAX = 1000


class FaultKind(StrEnum):
    BUSY = "server-busy"
    LOCK_LOST = "lock-lost"
    DROPPED_CONNECTION = "dropped-connection"
    LOST_REPLY = "lost-reply"
    DELAY = "delay"
    STORE_DOWN = "store-down"


class Operation(StrEnum):
    SEND = "send"
    SCHEDULE = "schedule"
    CANCEL = "cancel"
    RECEIVE = "receive"
    RECEIVE_DEFERRED = "receive-deferred"
    PEEK = "peek"
    COMPLETE = "complete"
    ABANDON = "abandon"
    DEFER = "defer"
    DEAD_LETTER = "dead-letter"
    RENEW = "renew"
    ACCEPT_SESSION = "accept-session"
    SESSION_STATE = "session-state"
    COMMIT = "commit"


# A client does not ask for messages and get an answer: it gives credit, and they come. So there is
# no request to refuse, and only a delivery can be late or lost.
_REQUESTS = frozenset(Operation) - {Operation.RECEIVE}
_SETTLEMENTS = {
    Verdict.COMPLETE: Operation.COMPLETE,
    Verdict.ABANDON: Operation.ABANDON,
    Verdict.DEFER: Operation.DEFER,
    Verdict.DEAD_LETTER: Operation.DEAD_LETTER,
}
OPERATIONS_OF = {
    FaultKind.BUSY: _REQUESTS,
    FaultKind.LOCK_LOST: frozenset(
        {*_SETTLEMENTS.values(), Operation.RENEW, Operation.SESSION_STATE, Operation.COMMIT}
    ),
    FaultKind.DROPPED_CONNECTION: _REQUESTS,
    FaultKind.LOST_REPLY: frozenset(Operation),
    FaultKind.DELAY: frozenset(Operation),
    FaultKind.STORE_DOWN: _REQUESTS,
}


@dataclass
class Injection:
    kind: FaultKind
    count: int
    entity: Entity | None = None
    operation: Operation | None = None
    duration_ms: int = 0  # of a delay or an outage
    fired: int = 0

    def __post_init__(self) -> None:
        possible = OPERATIONS_OF[self.kind]
        if self.operation is not None and self.operation not in possible:
            names = ", ".join(each for each in Operation if each in possible)
            raise invalid(f"{self.kind} cannot happen to {self.operation}, only to: {names}.")
        if self.kind is FaultKind.DELAY and not self.duration_ms:
            raise invalid("A delay needs seconds.")
        if self.duration_ms and self.kind not in (FaultKind.DELAY, FaultKind.STORE_DOWN):
            raise invalid(f"Only delay and store-down last for seconds. {self.kind} has a count.")

    def awaits(self, entity: Entity, operation: Operation) -> bool:
        """A topic stands for its subscriptions too."""
        return (
            self.fired < self.count
            and operation in OPERATIONS_OF[self.kind]
            and self.operation in (None, operation)
            and (self.entity is None or self.entity.id in (entity.id, entity.topic_id))
        )


class Injections:
    """Those that are spent stay, so that a test can see that they fired."""

    def __init__(self) -> None:
        self.all: list[Injection] = []

    def add(self, injection: Injection) -> None:
        if len(self.all) >= INJECTIONS_MAX:
            raise invalid(f"{INJECTIONS_MAX} faults were injected. Clear them first.")
        self.all.append(injection)

    def fire(self, entity: Entity, operation: Operation) -> Injection | None:
        """The oldest that awaits this."""
        for injection in self.all:
            if injection.awaits(entity, operation):
                injection.fired += 1
                return injection
        return None


def classify(command: Command[Any]) -> tuple[Operation, int] | None:
    """The client's operation that the command carries out, and the id of its entity."""
    match command:
        case commands.Send():
            operation = Operation.SCHEDULE if command.schedule else Operation.SEND
            return operation, lanes.entity_of(command.partition)
        case commands.Cancel():
            return Operation.CANCEL, lanes.entity_of(command.partition)
        case commands.Take() | commands.Consume():
            return Operation.RECEIVE, _entity_of(command.queue)
        case commands.TakeDeferred():
            return Operation.RECEIVE_DEFERRED, _entity_of(command.queue)
        case commands.Peek():
            return Operation.PEEK, _entity_of(command.queue)
        case commands.Settle() if command.verdict in _SETTLEMENTS:
            return _SETTLEMENTS[command.verdict], _entity_of(command.queue)
        case commands.Renew():
            return Operation.RENEW, _entity_of(command.queue)
        case commands.RenewSession():
            return Operation.RENEW, _entity_of(command.lock.queue)
        case commands.LockSession():
            return Operation.ACCEPT_SESSION, _entity_of(command.queue)
        case commands.GetSessionState() | commands.SetSessionState():
            return Operation.SESSION_STATE, _entity_of(command.lock.queue)
        case commands.Transact() if command.commit and command.commands:
            first = classify(command.commands[0])
            return first and (Operation.COMMIT, first[1])
    return None


def _entity_of(queue: int) -> int:
    return lanes.entity_of(lanes.partition_of_queue(queue))


class LockBreaker:
    """The lock-lost fault. It really breaks the lock, so the client gets the broker's own errors.

    A settlement names only tokens, so this remembers the sessions that they were taken in.
    """

    def __init__(self) -> None:
        self._sessions: dict[int, tuple[SessionLock, set[bytes]]] = {}  # by owner

    def note_taken(self, lock: SessionLock, tokens: list[bytes]) -> None:
        self._sessions.setdefault(lock.owner, (lock, set()))[1].update(tokens)

    def note_session_end(self, owner: int) -> None:
        self._sessions.pop(owner, None)

    def clear(self) -> None:
        self._sessions.clear()

    def breaking(self, command: Command[Any]) -> list[Command[Any]]:
        """What ends the locks that the command depends on. As at expiry, the delivery counts."""
        match command:
            case commands.Settle() | commands.Renew():
                for lock, tokens in self._sessions.values():
                    if lock.queue == command.queue and not tokens.isdisjoint(command.tokens):
                        return self._breaking_session(lock)
                return [Settle(command.queue, command.tokens, Verdict.ABANDON)]
            case commands.RenewSession() | commands.GetSessionState() | commands.SetSessionState():
                return self._breaking_session(command.lock)
            case commands.Transact():
                return [each for step in command.commands for each in self.breaking(step)]
        return []

    def _breaking_session(self, lock: SessionLock) -> list[Command[Any]]:
        _, tokens = self._sessions.get(lock.owner, (lock, set()))
        return [
            Settle(lock.queue, list(tokens), Verdict.ABANDON),
            BreakSessionLock(lanes.partition_of_queue(lock.queue), lock.session),
        ]
