"""For applications: senders and receivers that wrap those of `azure-servicebus`.

Names load on first use, because parts of this package serve commands that run without that SDK.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trunkline.client.active import TooFewAcceptsError as TooFewAcceptsError
    from trunkline.client.claims.blocking import ClaimCheck as ClaimCheck
    from trunkline.client.claims.errors import ClaimError as ClaimError
    from trunkline.client.claims.messages import FileMessage as FileMessage
    from trunkline.client.claims.payload import Payload as Payload
    from trunkline.client.database import StorageError as StorageError
    from trunkline.client.outbox_store import HeldMessage as HeldMessage
    from trunkline.client.outbox_store import OutboxFullError as OutboxFullError
    from trunkline.client.outbox_store import OutboxStatus as OutboxStatus
    from trunkline.client.sync import Acceptance as Acceptance
    from trunkline.client.sync import ActiveSender as ActiveSender
    from trunkline.client.sync import FailoverReceiver as FailoverReceiver
    from trunkline.client.sync import MergedReceiver as MergedReceiver
    from trunkline.client.sync import Outbox as Outbox
    from trunkline.client.sync import PassiveSender as PassiveSender

_MODULES = {
    "Acceptance": "sync",
    "ActiveSender": "sync",
    "ClaimCheck": "claims.blocking",
    "ClaimError": "claims.errors",
    "FailoverReceiver": "sync",
    "FileMessage": "claims.messages",
    "HeldMessage": "outbox_store",
    "MergedReceiver": "sync",
    "Outbox": "sync",
    "OutboxFullError": "outbox_store",
    "OutboxStatus": "outbox_store",
    "PassiveSender": "sync",
    "Payload": "claims.payload",
    "StorageError": "database",
    "TooFewAcceptsError": "active",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    except ModuleNotFoundError as error:
        if error.name in ("azure", "azure.servicebus"):
            raise ImportError(f"{name} needs: pip install 'trunkline[client]'") from error
        raise
