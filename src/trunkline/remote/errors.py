"""The three ways in which a request fails. Each says whether the request can have taken effect."""

import ssl

from trunkline import platforms
from trunkline.amqp.errors import CONNECTION_FORCED, AmqpError
from trunkline.servicebus.errors import BusError, Fault

_FAULTS = {fault.condition: fault for fault in Fault} | {
    CONNECTION_FORCED: Fault.DETACH_FORCED,
    "amqp:decode-error": Fault.ARGUMENT,
    "amqp:invalid-field": Fault.ARGUMENT,
}


class RemoteError(BusError):
    """`fault.retryable` says whether to try again. `condition` is exactly what the peer said."""

    def __init__(self, fault: Fault, description: str, condition: str = "") -> None:
        super().__init__(fault, description)
        self.condition = condition or fault.condition


class Refused(RemoteError):
    """The peer said no, and the request had no effect."""


class Unavailable(RemoteError):
    """The request was never made, or the peer handed it back untouched."""


class OutcomeUnknown(RemoteError):
    """The request may or may not have taken effect."""


def from_answer(error: AmqpError | None) -> RemoteError:
    """A peer's negative answer. One that reports its own trouble does not promise "no effect"."""
    if error is None:
        return Refused(Fault.NOT_ALLOWED, "The peer refused, and gave no reason.")
    fault = _FAULTS.get(error.condition, Fault.INTERNAL)
    kind = OutcomeUnknown if fault.retryable else Refused
    return kind(fault, error.description or error.condition, error.condition)


def from_ending(kind: type[RemoteError], error: AmqpError | None) -> RemoteError:
    """What the end of a link or connection means for a request."""
    if error is None:
        return kind(Fault.DETACH_FORCED, "The link was closed.")
    fault = _FAULTS.get(error.condition, Fault.INTERNAL)
    return kind(fault, error.description or error.condition, error.condition)


def timed_out(timeout_s: float) -> AmqpError:
    return AmqpError(Fault.TIMEOUT.condition, f"No answer came within {timeout_s:g} seconds.")


def unreachable(where: str, error: OSError) -> Unavailable:
    if isinstance(error, ssl.SSLCertVerificationError):
        reason = f"its certificate is not trusted ({error.verify_message}). Name its CA file"
    elif isinstance(error, TimeoutError):
        reason = "it does not answer"
    elif isinstance(error, ConnectionError) and error.errno:
        reason = platforms.reason(error)
    else:
        reason = "the connection was refused" if "Connect call failed" in str(error) else str(error)
    return Unavailable(Fault.DETACH_FORCED, f"Cannot reach {where}: {reason}.")
