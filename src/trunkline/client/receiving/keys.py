"""What makes two messages copies of each other."""

import hashlib
from collections.abc import Callable
from typing import TypeAlias

from azure.servicebus import ServiceBusReceivedMessage

# The name of a field or an application property, or a function of the message.
Key: TypeAlias = str | Callable[[ServiceBusReceivedMessage], object]


def key_of(message: ServiceBusReceivedMessage, key: Key, scope: str) -> bytes | None:
    """What the record of seen messages knows it by. None if it has no value for `key`."""
    value = _value(message, key)
    if value is None or value in ("", b""):
        return None
    parts = [scope, message.session_id or "", value]
    encoded = [part if isinstance(part, bytes) else str(part).encode() for part in parts]
    return hashlib.sha256(b"".join(b"%d:%b" % (len(part), part) for part in encoded)).digest()


def _value(message: ServiceBusReceivedMessage, key: Key) -> object:
    if callable(key):
        return key(message)
    if key in ("message_id", "subject", "correlation_id"):
        return getattr(message, key)
    properties = message.application_properties or {}
    return properties.get(key.encode(), properties.get(key))
