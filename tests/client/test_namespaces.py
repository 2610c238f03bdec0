"""The pieces around the official SDK, against real namespaces."""

import json
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from azure.servicebus import NEXT_AVAILABLE_SESSION, ServiceBusMessage, ServiceBusReceiveMode
from azure.servicebus.exceptions import MessageSizeExceededError, ServiceBusError

from tests.client.fakes import FakeQueue, FakeSender
from tests.client.forms import AsyncForm, SyncForm
from tests.client.namespaces import BRISK, two_namespaces
from tests.support.waiting import wait_until
from trunkline.client import ClaimCheck, Outbox


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with two_namespaces(tmp_path_factory.mktemp("namespaces")) as pair:
        yield pair


class Pair:
    """A queue of one name in both namespaces, and the SDK's handlers for it."""

    def __init__(self, namespaces, form, name):
        self.a, self.b = self.both = namespaces
        self.name = name
        self.clients = [
            form.client(each.connection_string, retry_backoff_factor=0.05) for each in namespaces
        ]

    def create(self, **settings):
        for each in self.both:
            each.create_queue(self.name, **settings)

    def senders(self):
        return [
            client.get_queue_sender(self.name, keep_alive=0, **BRISK) for client in self.clients
        ]

    def receivers(self, **options):
        return [client.get_queue_receiver(self.name, **BRISK, **options) for client in self.clients]

    def ids(self):
        return [each.ids(self.name) for each in self.both]

    def empty(self):
        return not any(each.count(self.name) for each in self.both)


@pytest.fixture
def pair(running, form, name):
    yield Pair(running, form, name)
    for each in running:
        each.proxy.heal()


def only(form):
    """For slow tests. The policy is shared, and other tests run it in both forms."""
    return pytest.mark.parametrize("form", [form], indirect=True, ids=[form.name])


def message(id, **fields):
    return ServiceBusMessage(id, message_id=id, **fields)


def complete(receiver, count):
    ids = []
    while len(ids) < count:
        (received,) = receiver.receive_messages(max_wait_time=60)
        ids.append(received.message_id)
        receiver.complete_message(received)
    return ids


def assert_only_copies_remain(receiver, pair):
    def emptied():
        assert receiver.receive_messages(10, 0.2) == []
        return pair.empty()

    wait_until(emptied)


def test_singles_lists_and_batches_go_to_both_and_come_once(form, pair, tmp_path):
    pair.create()
    sender = form.ActiveSender(pair.senders(), min_accepts=2)
    batch = sender.create_message_batch()
    batch.add_message(message("d"))
    batch.add_message(message("e"))
    for sendable in (message("a"), [message("b"), message("c")], batch):
        sender.send_messages(sendable)
    assert pair.ids() == [list("abcde")] * 2
    receiver = form.MergedReceiver(pair.receivers(), tmp_path / "seen.db")
    assert complete(receiver, 5) == list("abcde")
    assert_only_copies_remain(receiver, pair)


@pytest.mark.parametrize("fault", ["refuse", "black_hole"])
def test_passive_leaves_a_link_that_fails_while_in_use(form, pair, fault):
    pair.create()
    sender = form.PassiveSender(pair.senders(), failover_after=1.5)
    sender.send_messages(message("a"))
    active = sender.active
    getattr(pair.both[active].proxy, fault)()
    sender.send_messages([message("b"), message("c")])
    assert sender.active == 1 - active
    assert pair.both[sender.active].ids(pair.name)[-2:] == ["b", "c"]


@only(SyncForm)
def test_passive_stays_for_what_the_broker_or_the_sdk_refuses(form, pair):
    pair.create(requires_session=True)
    sender = form.PassiveSender(pair.senders(), failover_after=60)
    dialed = pair.b.proxy.connections_accepted
    with pytest.raises(MessageSizeExceededError):
        sender.send_messages(ServiceBusMessage(bytes(2_000_000), session_id="s"))
    with pytest.raises(ServiceBusError, match=r"(?i)session"):
        sender.send_messages(message("no session"))
    with pytest.raises(ServiceBusError, match="encode"):
        sender.send_messages(message("a", application_properties={"set": {1}}))
    assert (sender.active, pair.b.proxy.connections_accepted) == (0, dialed)


@only(AsyncForm)
def test_scheduled_messages_are_cancelled_wherever_they_went(form, pair):
    pair.create()
    sender = form.ActiveSender(pair.senders())
    pair.a.send(pair.name, message("shifts the numbers"))
    later = datetime.now(UTC) + timedelta(days=1)
    numbers = sender.schedule_messages([message("keep"), message("cancel")], later)
    sender.cancel_scheduled_messages(numbers[1])
    assert pair.ids() == [["shifts the numbers", "keep"], ["keep"]]
    with pytest.raises(ValueError, match="which namespace"):
        sender.cancel_scheduled_messages(1)


@only(AsyncForm)
def test_a_session_keeps_its_order_and_state_through_the_loss_of_a_link(form, pair, tmp_path):
    pair.create(requires_session=True)
    ids = [str(n) for n in range(10)]
    sender = form.ActiveSender(pair.senders(), min_accepts=2)
    sender.send_messages([message(id, session_id="s") for id in ids])
    receiver = form.MergedReceiver(pair.receivers(session_id="s"), tmp_path / "seen.db", timeout=1)
    first = complete(receiver, 4)
    wait_until(lambda: receiver.session.set_state("four") or not receiver.unavailable)
    pair.a.proxy.refuse()
    assert first + complete(receiver, 6) == ids
    assert (receiver.session.session_id, receiver.session.get_state()) == ("s", b"four")


@only(SyncForm)
def test_receivers_for_any_session_are_made_again_after_a_lost_lock(form, pair, tmp_path):
    pair.create(requires_session=True, lock_duration=timedelta(seconds=5))
    sender = form.PassiveSender(pair.senders()[:1], failover_after=60)
    sender.send_messages(message("a", session_id="s"))
    client = pair.clients[0]
    receiver = form.MergedReceiver(
        [lambda: client.get_queue_receiver(pair.name, session_id=NEXT_AVAILABLE_SESSION, **BRISK)],
        tmp_path / "seen.db",
    )
    (received,) = receiver.receive_messages(max_wait_time=60)
    assert receiver.session_of(received).session_id == "s"
    receiver.complete_message(received)
    pair.a.proxy.cut()
    pair.a.send(pair.name, message("b", session_id="s"))

    def next_id():
        try:
            return [each.message_id for each in receiver.receive_messages(max_wait_time=1)]
        except ServiceBusError:
            return None

    assert wait_until(next_id) == ["b"]


@only(AsyncForm)
def test_deferring_peeking_and_renewing(form, pair, tmp_path):
    pair.create()
    form.PassiveSender(pair.senders()[::-1], failover_after=60).send_messages(message("a"))
    receiver = form.MergedReceiver(pair.receivers(), tmp_path / "seen.db")
    assert [each.message_id for each in receiver.peek_messages(5)] == ["a"]
    (received,) = receiver.receive_messages(max_wait_time=60)
    assert receiver.renew_message_lock(received) > datetime.now(UTC)
    assert receiver.namespace_of(received) == 1
    receiver.defer_message(received)
    (again,) = receiver.receive_deferred_messages(received.sequence_number)
    receiver.complete_message(again)
    assert pair.empty()


def test_a_number_that_two_deferred_messages_share_needs_its_namespace(form, pair, tmp_path):
    pair.create()
    for each, id in zip(pair.both, "ab", strict=True):
        each.send(pair.name, message(id))
    receiver = form.MergedReceiver(pair.receivers(), tmp_path / "seen.db")
    for _ in pair.both:
        (received,) = receiver.receive_messages(max_wait_time=60)
        receiver.defer_message(received)
    number = received.sequence_number
    with pytest.raises(ValueError, match="say which one"):
        receiver.receive_deferred_messages(number)
    (first,) = receiver.receive_deferred_messages(number, namespace=0)
    receiver.dead_letter_message(first)
    (second,) = receiver.receive_deferred_messages(number)
    assert (first.message_id, second.message_id) == ("a", "b")


def test_a_deferred_copy_is_held_back_while_the_other_is_processed(form, pair, tmp_path):
    pair.create()
    for each in pair.both:
        each.send(pair.name, message("a"))
    receiver = form.MergedReceiver(pair.receivers(), tmp_path / "seen.db")
    (first,) = receiver.receive_messages(max_wait_time=60)
    receiver.defer_message(first)
    (second,) = receiver.receive_messages(max_wait_time=60)
    assert receiver.receive_deferred_messages(first.sequence_number) == []
    receiver.dead_letter_message(second)
    (again,) = receiver.receive_deferred_messages(first.sequence_number)
    assert receiver.namespace_of(again) == receiver.namespace_of(first)


def test_receivers_that_delete_are_refused(form, pair, tmp_path):
    receivers = pair.receivers(receive_mode=ServiceBusReceiveMode.RECEIVE_AND_DELETE)
    with pytest.raises(ValueError, match="PEEK_LOCK"):
        form.MergedReceiver(receivers, tmp_path / "seen.db")


@only(SyncForm)
def test_failover_notices_a_silent_primary_and_returns_to_it(form, pair, tmp_path):
    pair.create()
    to_a, to_b = (form.PassiveSender([each], failover_after=60) for each in pair.senders())
    receiver = form.FailoverReceiver(
        pair.receivers(), tmp_path / "seen.db", timeout=1, sweep_every=None
    )
    to_a.send_messages(message("a"))
    assert complete(receiver, 1) == ["a"]
    pair.a.proxy.black_hole()
    to_b.send_messages([message("a"), message("b")])
    assert (complete(receiver, 1), receiver.active) == (["b"], 1)
    pair.a.proxy.heal()
    pair.a.send(pair.name, message("c"))
    assert (complete(receiver, 1), receiver.active) == (["c"], 0)


@only(AsyncForm)
def test_an_outbox_changes_nothing_in_a_message(form, pair, tmp_path):
    pair.create()
    properties = {"text": "é", "when": datetime(2030, 1, 1, tzinfo=UTC), "id": uuid.uuid4()}
    sent = message("a", subject="é", correlation_id="c", application_properties=properties)
    bare, wrapped = pair.senders()
    bare.send_messages(sent)
    bare.close()
    outbox = form.Outbox(wrapped, tmp_path / "outbox.db")
    outbox.send_messages([ServiceBusMessage(bytes(2_000_000)), sent])
    assert outbox.flush(60)
    (direct,), (forwarded,) = (each.peek(pair.name) for each in pair.both)
    for part in ("body", "properties", "application_properties"):
        read = [getattr(each.raw_amqp_message, part) for each in (direct, forwarded)]
        assert (list(read[0]) == list(read[1])) if part == "body" else (read[0] == read[1])
    assert outbox.status().set_aside == 1


@only(SyncForm)
def test_a_claim_check_stacks_on_all_of_it(form, pair, tmp_path):
    pair.create()
    claims = form.ClaimCheck(tmp_path / "payloads")
    inner = form.Outbox(form.ActiveSender(pair.senders(), min_accepts=2), tmp_path / "outbox.db")
    body = uuid.uuid4().bytes * 200_000
    claims.sender(inner).send_messages(ServiceBusMessage(body))
    assert inner.flush(60)
    receiver = claims.receiver(form.MergedReceiver(pair.receivers(), tmp_path / "seen.db"))
    (received,) = receiver.receive_messages(max_wait_time=60)
    assert b"".join(received.body) == body
    receiver.complete_message(received)
    assert_only_copies_remain(receiver, pair)


def leave_in_outbox(path, queue, *messages, wrap=lambda sender: sender):
    down = FakeQueue(queue)
    down.fail()
    with Outbox(wrap(FakeSender(down)), path) as outbox:
        outbox.send_messages(messages)


def test_the_command_shows_flushes_retries_and_discards(running, name, tmp_path):
    namespace, path = running[0], tmp_path / "outbox.db"
    namespace.create_queue(name)
    big = ServiceBusMessage(bytes(2_000_000), message_id="big\x1b[2J")
    leave_in_outbox(path, name, message("a"), big, message("b"))

    def command(verb, *args):
        done = namespace.server.run("outbox", verb, path, *args)
        return done.returncode, done.stdout + done.stderr

    status, said = command("flush")
    assert (status, "Forwarded 2." in said, "1 refused and set aside" in said) == (1, True, True)
    assert namespace.ids(name) == ["a", "b"]
    _, shown = command("show")
    assert "0 waiting, 1 set aside" in shown
    assert "'big\\x1b[2J'  " in shown and "MessageSizeExceededError" in shown
    assert "Not every position" in command("discard", 1, "--yes")[1]
    assert "Nothing was deleted" in command("discard", 2)[1]
    assert command("retry", 2) == (0, "Put back 1.\n")
    assert json.loads(command("show", "--json")[1])[0]["messages"][0]["state"] == "waiting"


def test_the_command_neither_makes_an_outbox_nor_skips_a_claim_check(running, tmp_path):
    path, run = tmp_path / "outbox.db", running[0].server.run
    assert "There is no file" in run("outbox", "show", path).stderr
    assert not path.exists()
    leave_in_outbox(path, "orders", message("a"), wrap=ClaimCheck(tmp_path / "payloads").sender)
    assert "claim check" in run("outbox", "flush", path).stderr
