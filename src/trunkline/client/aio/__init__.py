"""The async forms, which wrap the senders and receivers of `azure.servicebus.aio`."""

from typing import TYPE_CHECKING, Any

from trunkline.client.active import TooFewAcceptsError
from trunkline.client.aio.pieces import (
    Acceptance,
    ActiveSender,
    FailoverReceiver,
    MergedReceiver,
    Outbox,
    PassiveSender,
)
from trunkline.client.claims.errors import ClaimError
from trunkline.client.claims.messages import FileMessage
from trunkline.client.claims.payload import Payload
from trunkline.client.database import StorageError
from trunkline.client.outbox_store import HeldMessage, OutboxFullError, OutboxStatus

if TYPE_CHECKING:
    from trunkline.client.claims.aio import ClaimCheck

__all__ = [
    "Acceptance",
    "ActiveSender",
    "ClaimCheck",
    "ClaimError",
    "FailoverReceiver",
    "FileMessage",
    "HeldMessage",
    "MergedReceiver",
    "Outbox",
    "OutboxFullError",
    "OutboxStatus",
    "PassiveSender",
    "Payload",
    "StorageError",
    "TooFewAcceptsError",
]


def __getattr__(name: str) -> Any:
    if name != "ClaimCheck":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from trunkline.client.claims.aio import ClaimCheck  # It imports this package in turn.

    return ClaimCheck
