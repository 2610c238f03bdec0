"""What a record of the audit trail says.

Every record counts against a *share* of the trail. A full trail drops records only from its largest
shares, so a flood pushes out its own.
"""

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from trunkline.model.trail_store import Record
from trunkline.servicebus.message_json import time_text
from trunkline.servicebus.redaction import without_secrets

VALUES_BYTES_MAX = 8192  # of each of a record's `before`, `after`, `asked` and `outcome`
TEMPORARY = "temporary"  # a share
ENTITY_KEY = "entity key:"  # how the `who` of one begins
_SERVER = "server"
_NAME_CHARS_MAX = 400  # more than any path

Values = dict[str, Any]


@dataclass(frozen=True)
class Actor:
    who: str  # a `Grant.principal`, or "server"
    address: str | None
    protocol: str  # or which of the server's own jobs it is
    # Raises if the credential has lost its right since the request began.
    require_right: Callable[[], None] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def server(cls, job: str) -> Self:
        return cls(_SERVER, None, job)


def new_record(
    time_ms: int,
    actor: Actor,
    action: str,
    about: dict[str, str | None],
    *,
    temporary: bool = False,
    **values: Values | None,
) -> Record:
    """`about` names what was acted on: an `entity`, `rule`, `key`, `link` or `connection`."""
    record_id = secrets.token_hex(8)
    names = {"who": actor.who, "address": actor.address, "protocol": actor.protocol}
    names |= {"action": action, **about}
    facts: Values = {"id": record_id, "time": time_text(time_ms)}
    # Names are not searched for secrets: "entity key:a@b" would read as a URL's password.
    facts |= {name: text[:_NAME_CHARS_MAX] for name, text in names.items() if text is not None}
    facts |= {name: _fitted(each) for name, each in values.items() if each is not None}
    if temporary:
        facts["temporary"] = True
    share = TEMPORARY if temporary else json.dumps(_share(facts))  # ASCII, and never TEMPORARY
    return Record(record_id, time_ms, share, _dump(facts))


def _share(facts: Values) -> str:
    """An entity's keys have one between them: its owner can make any number, of any name."""
    who: str = facts["who"]
    if who.startswith(ENTITY_KEY):
        return f"keys of {facts.get('entity', '').partition('/Subscriptions/')[0]}"
    return f"{who}:{facts['protocol']}" if who == _SERVER else who


def _fitted(values: Values) -> Values:
    """Without secrets, and with its longest texts and lists cut until it is small enough."""
    most = VALUES_BYTES_MAX
    while len(_dump(fitted := _cut(values, most))) > VALUES_BYTES_MAX and most:
        most //= 2
    return dict(fitted)


def _cut(value: Any, most: int) -> Any:
    if isinstance(value, str):
        text = without_secrets(value)
        return text if len(text) <= most else f"{text[:most]}… ({len(text):,} characters)"
    if not isinstance(value, dict | list):
        return value
    count = most // 8
    more = f"{len(value) - count:,} more"
    if isinstance(value, list):
        return [_cut(each, most) for each in value[:count]] + [f"… {more}"] * (len(value) > count)
    kept = {_cut(name, most): _cut(each, most) for name, each in list(value.items())[:count]}
    return kept | {"…": more} if len(value) > count else kept


def _dump(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
