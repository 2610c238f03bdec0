"""Finding the active copies that a JMS selector asks for, a bounded piece in each command.

It reads from the store and leaves the queue's window alone, so other receivers notice nothing.
"""

from typing import Final

from trunkline.amqp.message import Message
from trunkline.broker.budget import BYTES_PER_WORK, first_within
from trunkline.broker.expiry import is_expired
from trunkline.broker.queues import Queue
from trunkline.broker.set_aside import set_aside_after, with_bodies
from trunkline.broker.state import State
from trunkline.broker.write_batch import NEVER
from trunkline.model import lanes
from trunkline.model.matching import decoding_work
from trunkline.model.messages.rendering import body_of, edited
from trunkline.model.records import Copy
from trunkline.rules.costing import filter_cost
from trunkline.rules.facts import Facts, View
from trunkline.rules.selectors import compile_selector
from trunkline.servicebus.rule_descriptions import selector_filter

SEARCH_WORK: Final = 3000
_SHARED_WORK_MIN: Final = 400
_SHARED_MS: Final = 250
_IDLE_WORK: Final = 10  # between the pieces of a search that has the broker to itself
_PAGE_MIN: Final = 8
_PAGE_MAX: Final = 256
_WORK_PER_COPY: Final = 4  # at least, to read and examine one
_SEARCHED_BYTES_PER_WORK: Final = 2048


class Search:
    """One command's look through a queue. Without a selector, every copy matches."""

    def __init__(
        self, state: State, queue: Queue, selector: str | None, count: int, with_locked: bool
    ) -> None:
        self.found: list[Copy] = []
        self._state = state
        self._queue = queue
        self._count = count
        self._with_locked = with_locked
        self._selector = None if selector is None else compile_selector(selector)
        self._cost = filter_cost(selector_filter(selector))
        self._page = min(max(count, _PAGE_MIN), _PAGE_MAX)
        work = _work_allowed(state)
        state.budget.spent += len(selector or "")  # it may have been parsed just now
        self._end = state.budget.spent + work

    @property
    def is_over(self) -> bool:
        return len(self.found) >= self._count or self._state.budget.spent >= self._end

    async def run(self, after: int, through: int = NEVER) -> tuple[int, bool]:
        """Returns the last number that it has examined, and whether it got to the end."""
        result = await self._run(after, through)
        self._state.cursors.spent_at_last_search = self._state.budget.spent
        return result

    async def _run(self, after: int, through: int) -> tuple[int, bool]:
        state, lane = self._state, self._queue.lane(lanes.ACTIVE)
        while True:
            left = self._end - state.budget.spent
            limit = min(self._page, max(left // _WORK_PER_COPY, _PAGE_MIN), through - after)
            read = await state.batch.copies(lane, after, limit)
            page = [copy for copy in read if copy.sequence <= through]
            fitting = first_within(page, left * BYTES_PER_WORK // _WORK_PER_COPY)
            await with_bodies(state, [copy for copy in fitting if self._is_eligible(copy)])
            for copy in fitting:
                if copy.body is not None and self._matches(copy):
                    self.found.append(copy)
                after = copy.sequence
                if self.is_over:
                    break
            if after == through or (len(page) < limit and (not page or after == page[-1].sequence)):
                return after, True
            if self.is_over:
                return after, False
            self._page = min(4 * self._page, _PAGE_MAX)

    def _is_eligible(self, copy: Copy) -> bool:
        if copy.sequence in self._queue.locks and not self._with_locked:
            return False  # if it comes back, that is a return: see `cursors`
        return not is_expired(self._state, self._queue, copy)

    def _matches(self, copy: Copy) -> bool:
        selector, budget, body = self._selector, self._state.budget, body_of(copy)
        if selector is None:
            return True
        if copy.edits is None:
            for needle in selector.needles:
                budget.spent += 1 + len(body) // _SEARCHED_BYTES_PER_WORK
                if needle not in body:
                    return False
        try:
            budget.spent += decoding_work(copy) + self._cost.at(len(body) + len(copy.edits or b""))
            facts = Facts(
                Message.decode(body) if copy.edits is None else edited(copy),
                copy.sequence,
                copy.enqueued_ms,
                copy.size,
                copy.deliveries + 1,
                expires_ms=copy.expires_ms or None,
            )
            return selector.predicate(View(facts)) is True
        except Exception as error:
            set_aside_after(self._state, copy, error)
            return False


def _work_allowed(state: State) -> int:
    """Others wait for a piece to end, so while there are any it does no more than they have."""
    cursors = state.cursors
    others = state.budget.spent - cursors.spent_at_last_search
    if others > _IDLE_WORK:
        cursors.shared_until_ms = state.now_ms + _SHARED_MS
    is_shared = 0 < cursors.shared_until_ms - state.now_ms <= _SHARED_MS
    return min(max(others, _SHARED_WORK_MIN), SEARCH_WORK) if is_shared else SEARCH_WORK


async def select_matching(
    state: State, queue: Queue, selector: str, count: int
) -> tuple[list[Copy], bool]:
    """The first unlocked matches, with their bodies, and whether there may be more."""
    search = Search(state, queue, selector, count, with_locked=False)
    is_done = True
    if state.batch.messages_in(queue.lane(lanes.ACTIVE)):
        cursor = state.cursors.open(queue.id, selector, state.budget)
        while cursor.spans and is_done:
            after, through = cursor.spans.pop()
            last, is_done = await search.run(after, through)
            if not is_done:
                cursor.spans.append((last, through))
            is_done = is_done and not search.is_over
        if is_done:
            cursor.frontier, is_done = await search.run(cursor.frontier)
        state.cursors.close(queue.id, selector, cursor)
    for copy in search.found:
        queue.drop_from_window(copy)
    queue.wanted = queue.wanted or is_done
    return search.found, not is_done
