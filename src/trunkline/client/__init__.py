"""The library that applications import: wrappers around `azure-servicebus` senders and receivers.

It has no AMQP of its own. Trunkline's own client, for the commands and federation, is `remote`.

Each public class, such as `Outbox`, is a *wrapper*. Its logic is a *policy*, written once for both
threads and asyncio. Read `runtime` and `policy` first.

    sync, aio            the wrappers, which pass each call to a policy. `sync` runs `aio`'s methods
    policy, wrappers     the base classes of both: constructors and properties
    sending/             the policies of ActiveSender and PassiveSender
    receiving/           the policies of MergedReceiver and FailoverReceiver
    outbox/              the policy of Outbox, its tables and its forwarder
    claims/              the policies of ClaimCheck
    database/            SQLite and PostgreSQL, for the outbox and the record of seen messages
    call_queue           calls to the SDK that a caller can stop waiting for
    sdk                  the SDK's messages and errors, private attributes included

The names here are those of `sync`. They load on first use, so that a missing SDK is reported
with the extra that installs it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trunkline.client.sync import *  # noqa: F403

# ruff: noqa: F405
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
