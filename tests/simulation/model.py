"""What clients asked and were told, and the promises that this must keep.

It imports nothing of the product, and looks at no state of it. A request whose outcome is unknown
may have taken effect or not, and what is delivered later decides which.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations

DONE, REFUSED, UNKNOWN = "done", "refused", "unknown"


class Broken(AssertionError):
    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


@dataclass(eq=False)
class Request:
    """Takes effect whole or not at all: a send, a batch, a settlement or a transaction."""

    began: int
    link: str = ""
    ended: int | None = None
    outcome: str = UNKNOWN
    messages: list = field(default_factory=list)


@dataclass(eq=False)
class Sent:
    id: str
    request: Request
    places: list[str]  # each gets one copy, or its dead-letter queue does
    lane: tuple | None  # messages of a lane keep their order


@dataclass(eq=False)
class Delivery:
    id: str
    place: str
    address: str
    sequence: int
    granted: int  # when its lock was made, which can be long before it arrives
    session: tuple | None  # the session's id, and the link that holds it
    verdict: str | None = None
    settlement: Request | None = None


class Model:
    def __init__(self, note):
        self.sent = {}
        self.deliveries = []
        self._note = note  # adds a line to the history, and returns its number
        self._writes = defaultdict(dict)  # of states: by session, then by value
        self._rollbacks = []  # when the snapshot was taken, and when it was put back

    def begin(self, what, link=""):
        return Request(self._note(what), link)

    def end(self, request, outcome):
        request.outcome = outcome
        request.ended = self._note(f"#{request.began} is {outcome}")

    def send(self, request, message_id, places, lane=None):
        self.sent[message_id] = sent = Sent(message_id, request, places, lane)
        request.messages.append(sent)

    def deliver(self, delivery, intact):
        self._note(
            f"{delivery.address} gives {delivery.id} as {delivery.sequence:#x}, "
            f"locked after #{delivery.granted}"
        )
        sent = self.sent.get(delivery.id)
        if sent is None or delivery.place not in sent.places or not intact:
            raise Broken("nothing invented", f"{delivery.address} gave {delivery.id}")
        self.deliveries.append(delivery)

    def roll_back(self, taken, put_back):
        """What was asked before this may be undone or repeated, unless it was over at `taken`."""
        self._rollbacks.append((taken, put_back))

    def _may_be_undone(self, began, ended):
        return any(
            began < put_back and (ended is None or ended > taken)
            for taken, put_back in self._rollbacks
        )

    def _forget_what_may_be_undone(self):
        completed = {}
        for each in self.deliveries:
            if each.verdict == "complete" and each.settlement.outcome == DONE:
                completed.setdefault((each.id, each.place), each.settlement.ended)
        void = set()
        for sent in self.sent.values():
            ends = [completed.get((sent.id, place)) for place in sent.places]
            if self._may_be_undone(
                sent.request.began, None if None in ends else max(ends, default=0)
            ):
                void.add(sent.id)
                sent.request.messages.remove(sent)
        self.sent = {id: sent for id, sent in self.sent.items() if id not in void}
        self.deliveries = [each for each in self.deliveries if each.id not in void]

    def write_state(self, session, value):
        self._writes[session][value] = request = self.begin(f"set {session} to {value}")
        return request

    def read_state(self, session, request, value):
        writes = self._writes[session]
        self._note(f"#{request.began} reads {value}")
        source = Request(-1, ended=-1, outcome=DONE) if value is None else writes.get(value)
        if source is None or source.outcome == REFUSED:
            raise Broken("refusal has no effect", f"{session} has the state {value}")
        for later, write in writes.items():
            is_certain = not self._may_be_undone(write.began, write.ended)
            if is_certain and _before(source, write) and _before(write, request):
                raise Broken("no loss", f"{session} has the state {value}, not {later}")

    def check(self, set_aside=()):
        """Once the namespaces are empty, but for the messages with those ids."""
        self._forget_what_may_be_undone()
        copies = defaultdict(list)
        for delivery in self.deliveries:
            copies[delivery.id, delivery.place].append(delivery)
        for request in dict.fromkeys(sent.request for sent in self.sent.values()):
            _resolve(request, copies, set_aside)
        for deliveries in copies.values():
            _check_copy(deliveries, deliveries[0].id in set_aside)
        self._check_lanes(copies)
        self._check_sessions()

    def _check_lanes(self, copies):
        lanes = defaultdict(list)
        numbered = {}
        for (message_id, place), (first, *_) in copies.items():
            if numbered.setdefault((place, _entity(first), first.sequence), first) is not first:
                raise Broken("stored once", f"{place} numbers two messages {first.sequence:#x}")
            if (sent := self.sent[message_id]).lane and _entity(first) == place:
                lanes[place, sent.lane].append((first.sequence, sent))
        for (place, _), lane in lanes.items():
            for (_, ahead), (_, behind) in combinations(sorted(lane, key=lambda it: it[0]), 2):
                if _sent_before(behind, ahead):
                    raise Broken("order", f"{place} put {ahead.id} ahead of {behind.id}")

    def _check_sessions(self):
        """A session's holder is given no message while it has not seen an earlier one."""
        sessions = defaultdict(list)
        for delivery in self.deliveries:
            if delivery.session:
                sessions[delivery.place, delivery.session[0]].append(delivery)
        for deliveries in sessions.values():
            shown = set()
            for delivery in deliveries:
                shown.add((delivery.id, delivery.session))
                for other in deliveries:
                    skipped = (other.id, delivery.session) not in shown
                    still_there = (
                        other.granted > delivery.granted or other.session == delivery.session
                    )
                    if other.sequence < delivery.sequence and skipped and still_there:
                        raise Broken("order", f"{delivery.id} was delivered before {other.id}")


def _resolve(request, copies, set_aside):
    expected = [(sent.id, place) for sent in request.messages for place in sent.places]
    missing = [copy for copy in expected if copy not in copies and copy[0] not in set_aside]
    if request.outcome == REFUSED and missing != expected:
        raise Broken("refusal has no effect", f"#{request.began} took effect")
    if request.outcome == DONE and missing == expected:
        raise Broken("no loss", f"{missing} never came")
    if missing and missing != expected:
        raise Broken("whole or not at all", f"of #{request.began}, {missing} never came")
    if request.outcome == UNKNOWN:
        # It may have landed at any time, so it is in no order with what was sent after it.
        request.outcome, request.ended = REFUSED if missing else DONE, None


def _check_copy(deliveries, is_set_aside):
    name = f"{deliveries[0].id} in {deliveries[0].place}"
    if len({(_entity(each), each.sequence) for each in deliveries}) > 1:
        raise Broken("stored once", f"{name} has several sequence numbers")
    for settled in deliveries:
        if settled.settlement is None or settled.settlement.outcome != DONE:
            continue
        for later in (each for each in deliveries if each.granted > settled.granted):
            dead = settled.verdict == "dead_letter" and later.address == settled.address
            if settled.verdict == "complete" or dead:
                promise = "whole or not at all" if settled.settlement.messages else "never returns"
                raise Broken(promise, f"{name} came again after #{settled.settlement.began}")
    if is_set_aside:
        return
    last = max(deliveries, key=lambda each: each.granted)
    if last.verdict != "complete":
        raise Broken("no loss", f"{name} is gone, and nobody completed it")
    if last.settlement.outcome == REFUSED:
        promise = "whole or not at all" if last.settlement.messages else "no loss"
        raise Broken(promise, f"{name} is gone, though #{last.settlement.began} had no effect")


def _entity(delivery):
    return delivery.address.partition("/$")[0]


def _before(one, other):
    return one.outcome == DONE and one.ended is not None and one.ended < other.began


def _sent_before(one, other):
    if one.request is other.request:
        return one.request.messages.index(one) < one.request.messages.index(other)
    on_one_link = one.request.link and one.request.link == other.request.link
    in_turn = on_one_link and one.request.began < other.request.began
    return in_turn or _before(one.request, other.request)
