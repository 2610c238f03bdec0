"""A rule can be wrong when it is created, or fail on one message."""

from trunkline.servicebus.errors import BusError, Fault


class EvaluationError(Exception):
    """A valid rule met a message that it cannot handle. The text is the dead-letter description."""


def refusal(description: str) -> BusError:
    return BusError(Fault.ARGUMENT, description)
