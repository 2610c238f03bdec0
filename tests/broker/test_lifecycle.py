"""The table in broker/lifecycle.py is true: real brokers make its transitions, and no others."""

import ast
import re
from pathlib import Path

import pytest

from tests.broker.bus import FaultyStore, message
from tests.broker.conftest import refused
from tests.support.waiting import eventually
from trunkline.broker import loop
from trunkline.model import lanes
from trunkline.model.commands import Consume, Send, Verdict
from trunkline.model.messages.edits import Edits
from trunkline.model.messages.incoming import Incoming
from trunkline.servicebus.entities import Status
from trunkline.servicebus.errors import Fault

BROKER = Path(__file__).parents[2] / "src/trunkline/broker"
STATES = {
    lanes.ACTIVE: "active",
    lanes.DEFERRED: "deferred",
    lanes.SCHEDULED: "scheduled",
    lanes.WAITING: "waiting",
}
CHANGES_A_STATE = re.compile(
    r"(?<![\w.])(place|move|lock)\(|batch\.(add|remove|delete|free)\(|\.unlock\("
)


def table():
    """Rows of (from, to, when, modules). A row without states continues the one above."""
    text = ast.get_docstring(ast.parse((BROKER / "lifecycle.py").read_text()))
    ruler, *lines = text[text.index("\n---") + 1 :].splitlines()
    columns = [slice(*dashes.span()) for dashes in re.finditer("-+", ruler)]
    return [[line[column].strip() for column in columns] for line in lines]


def state_of(lane):
    partition = lanes.partition_of(lane)
    if not lanes.entity_of(partition):
        return "in transfer"
    if lanes.is_kept(lane):
        return "kept"
    if lane == lanes.publication_lane(partition):
        return "publication"
    if lane == lanes.set_aside_lane(partition):
        return "set aside"
    state = STATES[lanes.state_of(lane)]
    is_main = lanes.sub_queue_of(lanes.queue_of(lane)) == lanes.MAIN
    return "dead letter" if state == "active" and not is_main else state


class Lives:
    """Follows each copy through what brokers write. A copy is known by its body and its entity."""

    def __init__(self):
        self.transitions = set()
        self._rows = {}  # the copy, by store, lane and sequence number
        self._states = {}

    def note_written(self, store, changes):
        removed = [
            self._rows.pop((store, lane, sequence), None)
            for lane, sequences in changes.removed.items()
            for sequence in sequences
        ]
        states = dict.fromkeys(filter(None, removed), "gone")
        for copy in changes.added:
            partition = lanes.partition_of(copy.lane)
            if copy.lane == lanes.saved_rules_lane(partition):
                continue
            if itinerary := Edits.decode(copy.edits).itinerary:
                partition = lanes.partition_of_queue(itinerary.fallback)
            name = (store, copy.body_id, lanes.entity_of(partition))
            self._rows[store, copy.lane, copy.sequence] = name
            states[name] = state_of(copy.lane)
        for name, state in states.items():
            self._enter(name, state)

    def note_locked(self, entity, messages):
        """Locks are not written."""
        for (_, _, sequence), name in self._rows.items():
            if name[2] == entity.id and sequence in [each.sequence for each in messages]:
                self._enter(name, "locked")

    def _enter(self, name, state):
        before, self._states[name] = self._states.get(name, "new"), state
        if before != state:
            self.transitions.add((before, state))


@pytest.fixture
def lives(monkeypatch):
    lives = Lives()

    def watched(method):
        async def write(store, changes):
            lives.note_written(id(store), changes)
            await getattr(store._store, method)(changes)

        return write

    for method in ("write", "commit"):
        monkeypatch.setattr(FaultyStore, method, watched(method), raising=False)
    return lives


async def test_messages_make_the_listed_transitions_and_no_others(bus, lives, monkeypatch, caplog):
    async def queue_with(path, sent=None, **settings):
        await bus.queue(path, **settings)
        await bus.send(path, sent or message())

    async def settle(address, verdict):
        taken = await bus.take(address)
        lives.note_locked(bus.namespace.find(address.split("/")[0]), taken)
        await bus.settle(address, taken, verdict)

    async def consume(address):
        entity = bus.namespace.find(address.split("/")[0])
        await bus.namespace.submit(entity, 0, Consume(bus.at(address).queue(0), 1))

    await queue_with("completed")
    await settle("completed", Verdict.ABANDON)
    await settle("completed", Verdict.COMPLETE)

    await queue_with("deferred")
    await settle("deferred", Verdict.DEFER)
    taken = await bus.at("deferred").take_deferred([1], False, None)
    lives.note_locked(bus.namespace.find("deferred"), taken)
    await bus.settle("deferred", taken, Verdict.ABANDON)
    await bus.at("deferred").take_deferred([1], True, None)

    await queue_with("rejected")
    await settle("rejected", Verdict.DEAD_LETTER)
    await settle("rejected/$DeadLetterQueue", Verdict.COMPLETE)

    # Time passes for these.
    await bus.queue("kept", keep_completed_ms=60_000)
    await bus.send("kept", "")
    await settle("kept", Verdict.COMPLETE)
    await bus.send("kept", "")
    await consume("kept")
    await bus.send("kept", "")
    await settle("kept", Verdict.DEFER)
    await bus.at("kept").take_deferred([3], True, None)
    await queue_with("scheduled", message(at_ms=bus.clock.now_ms() + 60_000))
    await queue_with("retried", retry_delay_ms=60_000)
    await settle("retried", Verdict.ABANDON)
    await queue_with("dropped", default_ttl_ms=60_000)
    for path in ("expired", "stale"):
        await queue_with(path, default_ttl_ms=60_000, dead_letter_on_expiry=True)
    await settle("stale", Verdict.DEFER)
    await bus.advance(61)
    await bus.until("expired", dead_letter=1)
    await consume("expired/$DeadLetterQueue")
    await bus.until("stale", active=1, dead_letter=0)  # a deferred message has no timer
    with refused(Fault.MESSAGE_NOT_FOUND):
        await bus.at("stale").take_deferred([1], False, None)

    await bus.queue("target")
    await bus.queue("disabled", status=Status.DISABLED)
    await bus.update("stale", forward_dead_letters_to="target")
    await bus.until("target", active=1)
    await queue_with("refused")
    await bus.update("refused", forward_to="disabled")
    await bus.until("refused", dead_letter=1)
    await bus.queue("via")
    for path in ("target", "deleted"):
        destination = await bus.queue(f"via-{path}")
        if path == "deleted":
            await bus.admin.delete(destination.path)
        via = bus.namespace.find("via")
        command = Send(lanes.partition_id(via.id, 0), [message()], destination=destination.id)
        await bus.namespace.submit(via, 0, command)
    await bus.until("via", transfer=0, transfer_dead_letter=1)

    await queue_with("damaged", Incoming(b"\x00\x53\x70\xff"))
    assert await bus.take("damaged") == []
    assert [record.message for record in caplog.records if record.exc_info] == ["message.set_aside"]
    caplog.clear()  # or `bus` would take that for a crash

    await bus.topic("wide")
    for number in range(30):
        await bus.subscription("wide", f"s{number}")
    monkeypatch.setattr(loop, "STEP_WORK", 40)
    await bus.send("wide", "")
    await eventually(lambda: {("publication", "gone"), ("kept", "gone")} <= lives.transitions)

    listed = {(before, after) for before, after, _, _ in table() if before}
    assert lives.transitions - {("active", "set aside")} == {
        (before, after) for before, after in listed if "any" not in (before, after)
    }
    assert ("active", "set aside") in lives.transitions
    assert ("any", "set aside") in listed


def test_the_table_names_every_module_that_changes_a_state():
    modules = {
        ".".join(path.relative_to(BROKER).with_suffix("").parts): path.read_text()
        for path in BROKER.rglob("*.py")
    }
    changing = {name for name, source in modules.items() if CHANGES_A_STATE.search(source)}
    named = {name for row in table() for name in row[3].split(", ")}
    # The rows of a change feed are stored as copies, and are no messages.
    changing.remove("mirroring.rollbacks")  # it puts a renamed copy back in the state that it had
    assert named == changing - {"lifecycle", "mirroring.writing", "mirroring.reading"}
