"""The `repl-*` properties of Microsoft's replication tasks. Each hop adds its own value."""

import time
from functools import lru_cache
from typing import Any

ENQUEUE_TIME = "repl-enqueue-time"
SEQUENCE = "repl-sequence"
OFFSET = "repl-offset"
# Microsoft's articles give the name above, and its code writes this one.
_ENQUEUE_TIME_IN_CODE = "repl-enqueued-time"
# A consumer that republishes with the properties would otherwise grow them past the size limit.
HOPS_MAX = 16


def record_hop(
    properties: dict[Any, Any], enqueued_ms: int | None, sequence: object, offset: object = None
) -> None:
    if _ENQUEUE_TIME_IN_CODE in properties:
        properties.setdefault(ENQUEUE_TIME, properties[_ENQUEUE_TIME_IN_CODE])
    when = None if enqueued_ms is None else iso_time(enqueued_ms)
    for name, value in ((ENQUEUE_TIME, when), (SEQUENCE, sequence), (OFFSET, offset)):
        if value is None:
            continue
        if (earlier := properties.get(name)) is None:
            properties[name] = str(value)
        else:
            first, *later = str(earlier).split(";")
            properties[name] = ";".join([first, *later[2 - HOPS_MAX :], str(value)])


@lru_cache(maxsize=64)
def iso_time(unix_ms: int) -> str:
    seconds, ms = divmod(unix_ms, 1000)
    # The calendar repeats every 400 years, and Windows knows only those from 1970 to 3000.
    eras, seconds = divmod(seconds, 146_097 * 86_400)
    when = time.gmtime(seconds)
    return f"{when.tm_year + 400 * eras:04}{time.strftime('-%m-%dT%H:%M:%S', when)}.{ms:03}Z"
