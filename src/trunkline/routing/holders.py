"""Who holds a lock. A broker does not know, since telling it would cost every message.

Instead the nodes are asked when somebody looks. A link's unsettled deliveries have their lock
tokens as tags, so the gateway answers from those. `Holders` keeps only the locks that no link has:
those taken by a request, and those that a receiver left behind.
"""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

from trunkline.model.tokens import sequence_in

LOCKS_REMEMBERED = 10_000
TEXT_CHARS_MAX = 200  # of whatever a client says of itself
CALL = "locks.holders"

Holder = dict[str, Any]  # as the operations API shows it


class Holders:
    """A token is never given out again, so an entry whose lock has ended misleads nobody."""

    def __init__(self) -> None:
        self._by_token: OrderedDict[bytes, Holder] = OrderedDict()

    def note(self, tokens: Iterable[bytes], holder: Holder) -> None:
        for token in tokens:
            self._by_token[token] = holder
        while len(self._by_token) > LOCKS_REMEMBERED:
            self._by_token.popitem(last=False)

    def forget(self, tokens: Iterable[bytes]) -> None:
        for token in tokens:
            self._by_token.pop(token, None)

    def find(self, tokens: Iterable[bytes]) -> dict[bytes, Holder]:
        return {token: self._by_token[token] for token in tokens if token in self._by_token}


def sequence_numbers(tokens: Iterable[bytes]) -> list[int]:
    """A delivery that is not locked may have any tag."""
    return [sequence_in(token) for token in tokens if len(token) == 16]
