"""How a call through a relay fails. Each error says whether the service can have run it."""


class RelayError(Exception):
    """`status` is the relay's or the listener's refusal, or None if there was no answer."""

    def __init__(self, description: str, status: int | None = None) -> None:
        super().__init__(description)
        self.status = status


class NotDelivered(RelayError):
    """No service ran it, so it is safe to try again."""


class OutcomeUnknown(RelayError):
    """A service may have run it."""
