"""How far each selector has looked through a queue, so that it need not look again.

Invariant: an unlocked, active copy that a selector has not examined as it is now lies past the
cursor's `frontier`, or in one of its spans, or among the queue's *returns* that it has yet to read.
A return is a copy that became available under a number that some cursor has passed. It is noted
once, however many selectors there are.

All of this may be forgotten, or a span made wider. That costs a second look, and loses nothing.
"""

from bisect import bisect_right
from typing import Final

from trunkline.broker.budget import Budget

Span = tuple[int, int]  # the sequence numbers after the first, through the second

SPANS_MAX: Final = 4096  # of one cursor
RETURNS_MAX: Final = 8192  # of one queue
SIZE_MAX: Final = 100_000  # of a broker's cursors, counted in spans of about 130 bytes
_CURSOR_SIZE: Final = 4
_CHARS_PER_SPAN: Final = 32


class Cursor:
    def __init__(self, returns_read: int) -> None:
        self.frontier = 0
        self.spans: list[Span] = []  # the lowest last
        self.returns_read = returns_read
        self.size = 0  # as `Cursors` has counted it


class _Selected:
    """A queue that has cursors."""

    def __init__(self) -> None:
        self.cursors: dict[str, Cursor] = {}
        self.frontier = 0  # the highest of theirs
        self.count = 0  # of all returns so far
        self.returns: list[tuple[int, Span]] = []  # each with the `count` that it made


class Cursors:
    """All of a broker's. Those that were used longest ago make room for others."""

    def __init__(self) -> None:
        self.queues: dict[int, _Selected] = {}
        self._by_use: dict[tuple[int, str], None] = {}
        self._size = 0
        # For `selecting`: the budget as the last search left it, and whether others are served.
        self.spent_at_last_search = 0
        self.shared_until_ms = 0

    def note_available(self, queue_id: int, sequence: int) -> None:
        queue = self.queues.get(queue_id)
        if queue is None or sequence > queue.frontier:
            return
        queue.count += 1
        queue.returns.append((queue.count, (sequence - 1, sequence)))
        self._size += 1
        if len(queue.returns) > RETURNS_MAX:
            self._shorten_returns(queue)
        self._make_room()

    def open(self, queue_id: int, selector: str, budget: Budget) -> Cursor:
        """The selector's cursor, with all returns among its spans. Follow it with `close`."""
        queue = self.queues.get(queue_id) or self.queues.setdefault(queue_id, _Selected())
        cursor = queue.cursors.pop(selector, None) or Cursor(queue.count)
        self._by_use.pop((queue_id, selector), None)
        self._size -= cursor.size
        if unread := queue.returns[_first_after(queue, cursor.returns_read) :]:
            end = cursor.frontier
            spans = [(after, min(through, end)) for _, (after, through) in unread if after < end]
            budget.spent += (len(unread) + len(cursor.spans)) // 2
            cursor.spans = _joined(cursor.spans + spans, SPANS_MAX)[::-1]
        cursor.returns_read = queue.count
        return cursor

    def close(self, queue_id: int, selector: str, cursor: Cursor) -> None:
        queue = self.queues[queue_id]
        queue.cursors[selector] = cursor
        queue.frontier = max(queue.frontier, cursor.frontier)
        cursor.size = _CURSOR_SIZE + len(selector) // _CHARS_PER_SPAN + len(cursor.spans)
        self._by_use[queue_id, selector] = None
        self._size += cursor.size
        self._make_room()

    def _shorten_returns(self, queue: _Selected) -> None:
        """Drops what all have read. If that is too little, the older half is joined into spans."""
        read = min((cursor.returns_read for cursor in queue.cursors.values()), default=0)
        returns = queue.returns[_first_after(queue, read) :]
        half = RETURNS_MAX // 2
        if len(returns) > half:
            spans = _joined([span for _, span in returns[:half]], half // 4)
            returns[:half] = [(returns[half - 1][0], span) for span in spans]
        self._size += len(returns) - len(queue.returns)
        queue.returns = returns

    def _make_room(self) -> None:
        while self._size > SIZE_MAX and self._by_use:
            queue_id, selector = next(iter(self._by_use))
            del self._by_use[queue_id, selector]
            queue = self.queues[queue_id]
            self._size -= queue.cursors.pop(selector).size
            if not queue.cursors:
                self._size -= len(self.queues.pop(queue_id).returns)


def _first_after(queue: _Selected, count: int) -> int:
    return bisect_right(queue.returns, count, key=lambda entry: entry[0])


def _joined(spans: list[Span], count_max: int) -> list[Span]:
    """In order, and apart. Where there are too many, the narrowest gaps are closed."""
    spans = _without_gaps(sorted(spans), 0)
    if len(spans) <= count_max:
        return spans
    gaps = sorted(spans[at + 1][0] - spans[at][1] for at in range(len(spans) - 1))
    return _without_gaps(spans, gaps[len(spans) - count_max - 1])


def _without_gaps(spans: list[Span], gap_max: int) -> list[Span]:
    joined: list[Span] = []
    for after, through in spans:
        if joined and after - joined[-1][1] <= gap_max:
            joined[-1] = (joined[-1][0], max(joined[-1][1], through))
        else:
            joined.append((after, through))
    return joined
