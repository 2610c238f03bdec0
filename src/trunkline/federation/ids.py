"""Any key or name, made fit to be a message id or a session id."""

import hashlib

ID_CHARS_MAX = 128  # Service Bus's limit


def as_id(raw: bytes | str) -> str:
    """The text itself if Service Bus allows it as an id, and otherwise its digest."""
    raw = raw.encode() if isinstance(raw, str) else raw
    try:
        text = raw.decode()
        if len(text) <= ID_CHARS_MAX and text.isprintable():
            return text
    except UnicodeDecodeError:
        pass
    return hashlib.sha256(raw).hexdigest()
