"""The policies of ActiveSender and PassiveSender."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from azure.servicebus import ServiceBusMessage, ServiceBusMessageBatch
from azure.servicebus.amqp import AmqpAnnotatedMessage
from azure.servicebus.exceptions import (
    MessageSizeExceededError,
    MessagingEntityDisabledError,
    MessagingEntityNotFoundError,
    OperationTimeoutError,
    ServiceBusAuthorizationError,
    ServiceBusConnectionError,
    ServiceBusError,
    ServiceBusQuotaExceededError,
    ServiceBusServerBusyError,
)

from tests.client.fakes import FakeQueue, FakeSender
from tests.client.forms import AsyncForm
from tests.support.waiting import wait_until
from trunkline.client import Outbox, PassiveSender, TooFewAcceptsError, aio
from trunkline.client.sending import active


@pytest.fixture
def senders(form, queues):
    return [form.fake(FakeSender(queue)) for queue in queues]


def message(id):
    return ServiceBusMessage(id, message_id=id)


def batch_of(*messages):
    batch = ServiceBusMessageBatch()
    for each in messages:
        batch.add_message(each)
    return batch


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda: ServiceBusMessage("a"), 1),
        (lambda: {"body": "a"}, 1),
        (lambda: AmqpAnnotatedMessage(value_body={"a": 1}), 1),
        (lambda: (AmqpAnnotatedMessage(data_body=b"a") for _ in range(3)), 3),
        (lambda: batch_of(AmqpAnnotatedMessage(data_body=b"a"), ServiceBusMessage("b")), 2),
        (list, 0),
    ],
)
def test_every_copy_has_the_same_id(form, queues, senders, make, count):
    assert form.ActiveSender(senders, min_accepts=2).send_messages(make()).accepted == [0, 1]
    assert queues[0].ids() == queues[1].ids()
    assert len(set(filter(None, queues[0].ids()))) == count


def test_a_batch_keeps_each_message_as_it_was_added(form, queues, senders):
    sender = form.PassiveSender(senders)
    ours, theirs, reused = sender.create_message_batch(), ServiceBusMessageBatch(), message("a")
    for id in "ab":
        reused.message_id = id
        ours.add_message(reused)
        theirs.add_message(reused)
    sender.send_messages(ours)
    with pytest.raises(ValueError, match="changed and added"):
        sender.send_messages(theirs)
    assert queues[0].ids() == ["a", "b"]


def test_active_does_not_wait_for_a_silent_namespace(form, queues, senders):
    sender = form.ActiveSender(senders)
    queues[0].hang()
    reused = message("a")
    for id in "abc":
        reused.message_id = id
        acceptance = sender.send_messages(reused)
        assert (acceptance.accepted, acceptance.pending) == ([1], [0])
    queues[0].heal()
    assert acceptance.wait(60).accepted == [0, 1]
    assert queues[0].ids() == queues[1].ids() == ["a", "b", "c"]


def test_active_bounds_what_it_keeps_for_a_silent_namespace(form, queues, senders, monkeypatch):
    monkeypatch.setattr(active, "BACKLOG_BYTES_MAX", 10_000)
    monkeypatch.setattr(active, "STALLED_AFTER_S", 0.3)
    sender = form.ActiveSender(senders)
    queues[0].hang()
    outcomes = [sender.send_messages(message(str(n))) for n in range(20)]
    assert "too far behind" in str(outcomes[-1].failed[0])
    assert sum(0 in outcome.pending for outcome in outcomes) <= 5
    assert len(queues[1].messages) == 20


def test_active_reports_too_few_accepts_and_recovers(form, queues, senders):
    sender = form.ActiveSender(senders, min_accepts=2)
    queues[1].fail()
    with pytest.raises(TooFewAcceptsError, match=f"{queues[1].host} is down") as raised:
        sender.send_messages(message("a"))
    assert list(raised.value.acceptance.failed) == [1]
    queues[1].heal()
    assert sender.send_messages(message("b")).accepted == [0, 1]


def test_active_raises_the_fault_of_a_message_even_while_one_is_down(form, queues, senders):
    sender = form.ActiveSender(senders)
    queues[0].fail()
    with pytest.raises(MessageSizeExceededError):
        sender.send_messages(ServiceBusMessage(bytes(300_000)))


def test_closing_active_delivers_the_copies_that_lag(form, queues, senders):
    sender = form.ActiveSender(senders)
    for n in range(200):
        sender.send_messages(message(str(n)))
    sender.close()
    assert queues[0].ids() == queues[1].ids() == [str(n) for n in range(200)]
    with pytest.raises(ValueError, match="shutdown"):
        sender.send_messages(message("late"))


@pytest.mark.parametrize(
    "error",
    [
        ServiceBusConnectionError(),
        OperationTimeoutError(),
        ServiceBusServerBusyError(),
        ServiceBusQuotaExceededError(),
        ServiceBusAuthorizationError(),
        MessagingEntityDisabledError(),
        MessagingEntityNotFoundError(),
        ServiceBusError("Handler failed.", error=TypeError()),
        ServiceBusError("Oops.", condition=b"amqp:internal-error"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_passive_swaps_roles_when_the_active_is_unavailable(form, queues, senders, error):
    sender = form.PassiveSender(senders)
    sender.send_messages(message("a"))
    queues[0].fail(error)
    sender.send_messages(message("b"))
    queues[0].heal()
    sender.send_messages(message("c"))
    assert (queues[0].ids(), queues[1].ids(), sender.active) == (["a"], ["b", "c"], 1)


@pytest.mark.parametrize(
    "error",
    [
        MessageSizeExceededError(),
        ServiceBusError("No.", condition=b"amqp:not-allowed"),
        TypeError(),
    ],
    ids=lambda error: type(error).__name__,
)
def test_passive_stays_when_the_message_is_at_fault(form, queues, senders, error):
    sender = form.PassiveSender(senders)
    queues[0].fail(error)
    with pytest.raises(type(error)):
        sender.send_messages(message("a"))
    assert (queues[1].sends, sender.active) == ([], 0)


def test_a_link_ended_over_an_oversized_message_is_the_fault_of_the_message(form, queues):
    senders = [FakeSender(queue) for queue in queues]
    senders[0]._max_message_size_on_link = 1000
    queues[0].fail(ServiceBusConnectionError(condition=b"amqp:unknown-error"))
    sender = form.PassiveSender([form.fake(each) for each in senders])
    with pytest.raises(MessageSizeExceededError):
        sender.send_messages(ServiceBusMessage(bytes(1001)))
    sender.send_messages(message("a"))
    assert queues[1].ids() == ["a"]


def test_passive_keeps_its_roles_when_both_fail(form, queues, senders):
    sender = form.PassiveSender(senders)
    for queue in queues:
        queue.fail()
    with pytest.raises(ServiceBusConnectionError, match=queues[0].host) as raised:
        sender.send_messages(message("a"))
    assert queues[1].host in raised.value.__notes__[0]
    for queue in queues:
        queue.heal()
    sender.send_messages(message("b"))
    assert (queues[0].ids(), sender.active) == (["b"], 0)


def test_passive_leaves_a_call_that_hangs_and_never_makes_one_it_gave_up(form, queues, senders):
    sender = form.PassiveSender(senders, failover_after=0.3)
    queues[0].hang()
    sender.send_messages(message("a"))
    queues[1].fail()
    with pytest.raises(ServiceBusConnectionError):
        sender.send_messages(message("b"))
    queues[0].heal()
    sender.send_messages(message("c"))
    assert (queues[0].ids(), queues[1].ids()) == (["a", "c"], ["a"])


def test_passive_swaps_once_for_many_callers(form, queues, senders):
    sender = form.PassiveSender(senders)
    queues[0].fail()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(sender.send_messages, (message(str(n)) for n in range(50))))
    assert (len(queues[0].sends), len(queues[1].messages)) == (1, 50)


def test_the_pieces_stack(form, queues, senders, tmp_path):
    third = FakeQueue()
    own = form.Outbox(form.fake(FakeSender(third)), tmp_path / "third.db")
    stack = form.Outbox(form.ActiveSender([form.PassiveSender(senders), own]), tmp_path / "all.db")
    queues[0].fail()
    stack.send_messages([message("a"), message("b")])
    wait_until(lambda: queues[1].ids() == third.ids() == ["a", "b"])


def test_cancelling_is_refused_if_an_outbox_has_a_copy(form, senders, tmp_path):
    outboxes = [form.Outbox(each, tmp_path / f"{n}.db") for n, each in enumerate(senders)]
    sender = form.ActiveSender(outboxes, min_accepts=2)
    numbers = sender.schedule_messages(message("a"), datetime.now(UTC) + timedelta(hours=1))
    with pytest.raises(TypeError, match="never learns a message's sequence number"):
        sender.cancel_scheduled_messages(numbers)


def test_entering_a_stack_resumes_outboxes_that_were_made_before_the_loop(tmp_path):
    queue, path = FakeQueue(), tmp_path / "outbox.db"
    queue.fail()
    with Outbox(FakeSender(queue), path) as earlier:
        earlier.send_messages(message("a"))
    queue.heal()
    stack = aio.ActiveSender([aio.Outbox(AsyncForm.fake(None, FakeSender(queue)), path)])

    async def idle():
        async with stack:
            await asyncio.to_thread(wait_until, lambda: queue.ids() == ["a"])

    asyncio.run(idle())


def test_mixing_sync_and_async_is_refused():
    sender = FakeSender(FakeQueue())
    with pytest.raises(TypeError, match=r"trunkline\.client\.aio"):
        PassiveSender([AsyncForm.fake(None, sender)])
    with pytest.raises(TypeError, match="is not async"):
        aio.PassiveSender([PassiveSender([sender])])
