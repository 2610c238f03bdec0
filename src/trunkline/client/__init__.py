"""For applications: senders and receivers that wrap those of `azure-servicebus`.

Each public class, such as `Outbox`, is a *piece*. Its logic is a *policy*, written once for both
threads and asyncio. Read `runtime` and `policy` first.

    sync/, aio/        the pieces, file for file: they only pass each call to a policy
    handlers, pieces   the base classes of both: constructors and properties
    sending/           the policies of ActiveSender and PassiveSender
    receiving/         the policies of MergedReceiver and FailoverReceiver
    outbox/            the policy of Outbox, its tables and its forwarder
    claims/            the claim check
    database/          SQLite and PostgreSQL, for the outbox and the record of seen messages
    lane               calls to the SDK that a caller can stop waiting for
    sdk                the SDK's messages and errors, private attributes included

The names here are those of `sync`. They load on first use, because commands and federation steps
use parts of this package without the SDK.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trunkline.client.sync import (
        Acceptance,
        ActiveSender,
        ClaimCheck,
        ClaimError,
        FailoverReceiver,
        FileMessage,
        HeldMessage,
        MergedReceiver,
        Outbox,
        OutboxFullError,
        OutboxStatus,
        PassiveSender,
        Payload,
        StorageError,
        TooFewAcceptsError,
    )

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
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.sync"), name)
    except ModuleNotFoundError as error:
        if error.name in ("azure", "azure.servicebus"):
            raise ImportError(f"{name} needs: pip install 'trunkline[client]'") from error
        raise
