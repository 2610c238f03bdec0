"""Keeps sessions in order at a broker that answers each message on its own.

A full queue may turn one message away and take the next, so a round has one message of each key.
"""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence

from trunkline.federation.connectors import Failures
from trunkline.federation.errors import Rejected
from trunkline.federation.message import Message

BATCH_COUNT = 200  # as many round trips, at worst, in one send


async def in_rounds(
    messages: Sequence[Message],
    send: Callable[[list[Message]], Awaitable[Sequence[Exception | None]]],
) -> Failures:
    rounds: dict[int, list[int]] = defaultdict(list)
    earlier: Counter[str | None] = Counter()
    for index, message in enumerate(messages):
        key = message.key
        rounds[earlier[key] if key else 0].append(index)
        earlier[key] += 1
    failures: dict[int, Exception] = {}
    trouble = None
    for indexes in rounds.values():
        if trouble:
            failures |= dict.fromkeys(indexes, trouble)
            continue
        for index, error in zip(indexes, await send([messages[i] for i in indexes]), strict=True):
            if error:
                failures[index] = error
                if not isinstance(error, Rejected):
                    trouble = error
    return failures
