"""The ways a namespace refuses a request, with each one's AMQP condition and status code."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum


class Fault(Enum):
    NOT_FOUND = "amqp:not-found", 404
    MESSAGE_NOT_FOUND = "com.microsoft:message-not-found", 404
    UNAUTHORIZED = "amqp:unauthorized-access", 401
    NOT_ALLOWED = "amqp:not-allowed", 400
    ARGUMENT = "com.microsoft:argument-error", 400
    OUT_OF_RANGE = "com.microsoft:argument-out-of-range", 400
    DISABLED = "com.microsoft:entity-disabled", 400
    QUOTA = "amqp:resource-limit-exceeded", 403
    TOO_LARGE = "amqp:link:message-size-exceeded", 403
    ALREADY_EXISTS = "com.microsoft:entity-already-exists", 409
    STALE = "trunkline:stale", 412  # an edit is based on a version that has been replaced
    MESSAGE_LOCK_LOST = "com.microsoft:message-lock-lost", 410
    SESSION_LOCK_LOST = "com.microsoft:session-lock-lost", 410
    SESSION_HELD = "com.microsoft:session-cannot-be-locked", 410
    TIMEOUT = "com.microsoft:timeout", 408
    BUSY = "com.microsoft:server-busy", 503
    INTERNAL = "amqp:internal-error", 500
    NOT_IMPLEMENTED = "amqp:not-implemented", 501
    DETACH_FORCED = "amqp:link:detach-forced", 503
    LINK_STOLEN = "amqp:link:stolen", 409
    RESOURCE_LOCKED = "amqp:resource-locked", 409
    INVALID_FIELD = "amqp:invalid-field", 400
    TRANSACTION_UNKNOWN = "amqp:transaction:unknown-id", 400
    TRANSACTION_ROLLBACK = "amqp:transaction:rollback", 400
    TRANSACTION_TIMEOUT = "amqp:transaction:timeout", 408

    def __init__(self, condition: str, status: int) -> None:
        self.condition = condition
        self.status = status

    @property
    def retryable(self) -> bool:
        """Whether the same request may succeed later. Its first outcome may be unknown."""
        return self in (Fault.TIMEOUT, Fault.BUSY, Fault.INTERNAL, Fault.DETACH_FORCED)


class BusError(Exception):
    def __init__(self, fault: Fault, description: str) -> None:
        super().__init__(description)
        self.fault = fault
        self.description = description


@contextmanager
def ignoring(*faults: Fault) -> Iterator[None]:
    """Like `contextlib.suppress`, for a BusError with one of these faults."""
    try:
        yield
    except BusError as error:
        if error.fault not in faults:
            raise


def entity_not_found(path: str) -> BusError:
    # The JavaScript SDK recognises a missing entity by this very sentence.
    return BusError(Fault.NOT_FOUND, f"The messaging entity '{path}' could not be found.")
