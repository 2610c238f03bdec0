"""Finding the active copies that a JMS selector asks for, a bounded piece in each command.

It reads from the store and leaves the queue's window alone, so other receivers notice nothing.
"""

from typing import Final

from trunkline.amqp.message import Message
from trunkline.broker.budget import first_within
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
_PAGE_MIN: Final = 8
_PAGE_MAX: Final = 256
_PAGE_BYTES_MAX: Final = 256 << 10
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
        state.budget.spent += len(selector or "")  # it may have been parsed just now
        self._end = state.budget.spent + SEARCH_WORK

    @property
    def is_over(self) -> bool:
        return len(self.found) >= self._count or self._state.budget.spent >= self._end

    async def run(self, after: int, through: int = NEVER) -> tuple[int, bool]:
        """Returns the last number that it has examined, and whether it got to the end."""
        state, lane = self._state, self._queue.lane(lanes.ACTIVE)
        while True:
            limit = min(self._page, through - after)
            read = await state.batch.copies(lane, after, limit)
            page = [copy for copy in read if copy.sequence <= through]
            fitting = first_within(page, _PAGE_BYTES_MAX)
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
