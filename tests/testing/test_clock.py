"""Nothing here waits after an advance: its effects must show when it returns."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from threading import Event

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.exceptions import MessageLockLostError, SessionLockLostError

from tests.support.waiting import wait_until

HOUR = timedelta(hours=1)


def test_many_schedules_fall_due_and_are_forwarded_between_stores(trunkline, make_queue):
    last = make_queue("last", enable_partitioning=True)
    make_queue("middle", forward_to="last")
    first = make_queue("first", forward_to="middle")
    due = trunkline.now() + HOUR
    for _ in range(3):  # several steps' worth
        first.sender.send_messages(
            [ServiceBusMessage("", scheduled_enqueue_time_utc=due) for _ in range(600)]
        )
    trunkline.advance(minutes=30)
    assert last.active == 0
    trunkline.advance(minutes=30)
    assert last.active == 1800


def test_messages_expire(trunkline, make_queue):
    queue = make_queue(dead_lettering_on_message_expiration=True)
    queue.send(time_to_live=HOUR)
    trunkline.advance(HOUR)
    assert (queue.active, queue.counts().dead_letter_message_count) == (0, 1)


def test_the_duplicate_window_passes(trunkline, make_queue):
    queue = make_queue(requires_duplicate_detection=True)
    for minutes, expected in ((0, 1), (5, 1), (6, 2)):
        trunkline.advance(minutes=minutes)
        queue.send(message_id="same")
        assert queue.active == expected


def test_an_idle_queue_is_deleted(trunkline):
    admin = trunkline.admin()
    for number in range(5):
        admin.create_queue(f"idle{number}", auto_delete_on_idle=HOUR)
    admin.create_queue("kept")
    trunkline.advance(hours=2)
    assert [queue.name for queue in admin.list_queues()] == ["kept"]


def test_a_session_lock_runs_out(trunkline, make_queue):
    queue = make_queue(requires_session=True)
    queue.send(session_id="s")
    receiver = queue.receiver(session_id="s")
    next(receiver)
    trunkline.advance(minutes=2)
    with pytest.raises(SessionLockLostError):
        receiver.session.renew_lock()
    assert next(queue.receiver(session_id="s")).delivery_count == 1


def test_tokens_and_links_outlive_a_year_and_locks_are_dated_by_the_broker(trunkline, queue):
    queue.send()
    receiver = queue.receiver()
    old = next(receiver)
    trunkline.advance(days=365)
    queue.send()
    assert old.locked_until_utc < datetime.now(UTC) + HOUR
    with pytest.raises(MessageLockLostError):
        receiver.complete_message(old)
    assert next(receiver).locked_until_utc > datetime.now(UTC) + timedelta(days=364)


def test_an_advance_returns_while_clients_keep_sending(trunkline, queue):
    done, sent = Event(), []

    def keep_sending():
        while not done.is_set():
            sent.append(queue.send())

    with ThreadPoolExecutor() as pool:
        sending = pool.submit(keep_sending)
        try:
            wait_until(lambda: sent or sending.done())
            for _ in range(20):
                trunkline.advance(minutes=1)
        finally:
            done.set()
        sending.result()
    assert queue.active == len(sent)


def test_a_reset_empties_the_namespace_and_brings_back_the_real_time(trunkline, make_queue):
    make_queue(requires_duplicate_detection=True).send(message_id="same")
    admin = trunkline.admin()
    admin.create_topic("t")
    admin.create_subscription("t", "s")
    trunkline.advance(days=30)
    trunkline.inject("server-busy")
    trunkline.take_down()

    trunkline.reset()
    assert trunkline.now() <= datetime.now(UTC)
    assert [*admin.list_queues(), *admin.list_topics(), *trunkline.faults()] == []
    queue = make_queue(requires_duplicate_detection=True)
    soon = datetime.now(UTC) + timedelta(seconds=0.2)
    queue.send(message_id="same", scheduled_enqueue_time_utc=soon)
    assert next(queue.receiver()).enqueued_time_utc <= datetime.now(UTC)
