"""The policies of MergedReceiver and FailoverReceiver."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from azure.servicebus.exceptions import MessageAlreadySettled, ServiceBusConnectionError

from tests.client.fakes import FakeQueue, FakeReceiver
from tests.support.waiting import wait_until

BRIEFLY = 0.15


@pytest.fixture
def seen(tmp_path):
    return tmp_path / "seen.db"


def over(form, *queues):
    return [form.fake(FakeReceiver(queue)) for queue in queues]


def take(receiver):
    (message,) = receiver.receive_messages(max_wait_time=60)
    return message


def work_off(receiver, *queues, count=10):
    """Completes what the receiver hands out until the queues are empty."""
    ids = []

    def emptied():
        for message in receiver.receive_messages(count, 0.05):
            ids.append(message.message_id)
            receiver.complete_message(message)
        return not any(queue.messages for queue in queues)

    wait_until(emptied, interval_s=0)
    return ids


def test_each_message_comes_once_and_in_order(form, queues, database):
    ids = [str(n) for n in range(50)]
    for queue in queues:
        queue.put(*ids)
    assert work_off(form.MergedReceiver(over(form, *queues), database), *queues, count=7) == ids
    assert [queue.abandons for queue in queues] == [0, 0]


def test_competing_consumers_share_the_record(form, queues, database):
    ids = [str(n) for n in range(60)]
    for queue in queues:
        queue.put(*ids)
    receivers = [form.MergedReceiver(over(form, *queues), database) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        shares = pool.map(lambda receiver: work_off(receiver, *queues, count=3), receivers)
    assert sorted(id for share in shares for id in share) == sorted(ids)


def test_the_record_outlives_the_receiver_but_not_the_retention(form, queues, database):
    for retention, expected in [(0.001, ["a"]), (60, ["a"]), (60, [])]:
        queues[0].put("a")
        retention = timedelta(seconds=retention)
        receiver = form.MergedReceiver(over(form, *queues), database, retention=retention)
        assert work_off(receiver, *queues) == expected
        receiver.close()
        time.sleep(0.005)


def test_expired_records_are_removed(form, queues, database, connection):
    queues[0].put("a")
    brief = timedelta(milliseconds=1)
    work_off(form.MergedReceiver(over(form, *queues), database, retention=brief), *queues)
    form.MergedReceiver(over(form, *queues), database, lease=0.1).receive_messages(1, 0.01)
    wait_until(lambda: not connection.execute("SELECT * FROM trunkline_seen").fetchall())


@pytest.mark.parametrize("how", ["abandon_message", "dead_letter_message"])
def test_only_completion_counts_as_seen(form, queues, seen, how):
    first, second = (form.MergedReceiver(over(form, queue), seen) for queue in queues)
    for queue in queues:
        queue.put("a")
    message = take(first)
    assert second.receive_messages(1, BRIEFLY) == []
    getattr(first, how)(message)
    assert take(second).message_id == "a"
    with pytest.raises(MessageAlreadySettled):
        first.complete_message(message)


def test_the_other_copy_comes_once_the_lock_on_the_first_has_ended(form, queues, database):
    first, second = (form.MergedReceiver(over(form, q), database, lease=0.3) for q in queues)
    queues[0].lock_s = 0.2
    for queue in queues:
        queue.put("a")
    take(first)
    assert take(second).message_id == "a"


def test_a_copy_waits_past_its_own_lock_without_holding_up_others(form, queues, seen):
    receiver = form.MergedReceiver(over(form, *queues), seen, lease=0.2)
    queues[0].put("a")
    slow = take(receiver)
    queues[1].lock_s = 0.3
    queues[1].put("a", "b")
    other = take(receiver)
    receiver.complete_message(other)
    assert (other.message_id, receiver.receive_messages(1, 0.5)) == ("b", [])
    receiver.complete_message(slow)
    assert (work_off(receiver, *queues), queues[1].abandons) == ([], 0)


@pytest.mark.parametrize(
    ("key", "fields"),
    [
        ("subject", {"subject": "x"}),
        ("order", {"application_properties": {b"order": 0}}),
        (lambda message: message.to, {"to": "x"}),
    ],
)
def test_other_keys_and_messages_without_one(form, queues, seen, key, fields):
    queues[0].put("a", "b", **fields)
    queues[0].put("keyless", "keyless")
    receiver = form.MergedReceiver(over(form, *queues), seen, key=key)
    assert work_off(receiver, *queues) == ["a", "keyless", "keyless"]


def test_other_entities_and_sessions_have_ids_of_their_own(form, seen):
    for path, session in [
        ("t/subscriptions/a", None),
        ("t/subscriptions/b", None),
        ("q", "1"),
        ("q", "2"),
    ]:
        queue = FakeQueue(path)
        queue.put("a", session_id=session)
        assert work_off(form.MergedReceiver(over(form, queue), seen), queue) == ["a"]


@pytest.mark.parametrize("fault", ["fail", "hang"])
def test_it_carries_on_while_one_is_down(form, queues, seen, fault):
    receiver = form.MergedReceiver(over(form, *queues), seen, timeout=0.3)
    for queue in queues:
        queue.put("both")
    queues[0].put("stranded")
    getattr(queues[0], fault)()
    assert work_off(receiver, queues[1]) == ["both"]
    wait_until(lambda: not receiver.receive_messages(1, 0.05) and 0 in receiver.unavailable)
    queues[0].heal()
    assert work_off(receiver, *queues) == ["stranded"]


def test_it_raises_when_all_are_down(form, queues, seen):
    for queue in queues:
        queue.fail()
    with pytest.raises(ServiceBusConnectionError):
        form.MergedReceiver(over(form, *queues), seen).receive_messages(1, 60)


def test_completion_holds_though_the_namespace_never_hears_of_it(form, queues, seen):
    receiver = form.MergedReceiver(over(form, *queues), seen)
    queues[0].put("a")
    message = take(receiver)
    queues[0].fail()
    receiver.complete_message(message)
    queues[0].locked.clear()
    queues[0].heal()
    assert work_off(receiver, *queues) == []


def test_recording_shares_the_fate_of_the_transaction(form, queues, database, connection):
    receiver = form.MergedReceiver(over(form, queues[0]), database)
    queues[0].put("a")
    for end in (connection.rollback, connection.commit):
        message = take(receiver)
        assert receiver.record(message, connection)
        assert not receiver.record(message, connection)
        end()
        receiver.abandon_message(message)  # As a crash before completion would.
    assert work_off(receiver, queues[0]) == []


def test_closing_frees_what_was_fetched_but_not_handed_out(form, queues, seen):
    receiver = form.MergedReceiver(over(form, *queues), seen)
    queues[0].put("a")
    queues[1].put("b")
    queues[1].hang()
    receiver.complete_message(take(receiver))
    queues[1].heal()
    wait_until(lambda: queues[1].locked)
    receiver.close()
    wait_until(lambda: not queues[1].locked)
    assert queues[1].ids() == ["b"]


def test_iteration_ends_after_the_wait(form, queues, seen):
    queues[0].put("a", "b")
    receiver = form.MergedReceiver(over(form, *queues), seen, max_wait_time=1)
    assert [message.message_id for message in receiver] == ["a", "b"]


def test_failover_skips_copies_and_drains_the_standby_before_it_returns(form, queues, seen):
    primary, standby = queues
    receiver = form.FailoverReceiver(over(form, *queues), seen, sweep_every=None)
    primary.put("a")
    standby.put("a")
    assert (work_off(receiver, primary), standby.ids()) == (["a"], ["a"])
    primary.fail()
    standby.put("b", "c", "d")
    message = take(receiver)
    assert (message.message_id, receiver.active) == ("b", 1)
    receiver.complete_message(message)
    primary.put("e")
    primary.heal()
    assert (work_off(receiver, *queues, count=1), receiver.active) == (["c", "d", "e"], 0)


def test_failover_finds_messages_of_a_sender_that_switched_alone(form, queues, seen):
    receiver = form.FailoverReceiver(over(form, *queues), seen, sweep_every=0.1)
    queues[1].put("a")
    assert (take(receiver).message_id, receiver.active) == ("a", 0)
