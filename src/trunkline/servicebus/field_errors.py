"""Refusals that one value caused, so that a form can show each at its field."""

from collections.abc import Iterator
from contextlib import contextmanager

from trunkline.servicebus.errors import BusError, Fault


class FieldError(BusError):
    """`description` is for programs. `problem` has no name of an API's: it follows a label.

    `field` is the operations API's name for the value.
    """

    def __init__(
        self, field: str, problem: str, description: str = "", fault: Fault = Fault.ARGUMENT
    ) -> None:
        super().__init__(fault, description or f"'{field}' {problem}")
        self.field = field
        self.problem = problem


@contextmanager
def blaming(field: str, problem: str = "") -> Iterator[None]:
    """Puts a refusal down to this field. Its `problem` is by default the refusal's own text."""
    try:
        yield
    except BusError as error:
        if error.fault.retryable:
            raise
        text = error.description
        raise FieldError(field, problem or text, text, error.fault) from None
