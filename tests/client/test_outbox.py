import sqlite3
import threading
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.amqp import AmqpAnnotatedMessage
from hypothesis import given
from hypothesis import strategies as st

from tests.client.fakes import FakeQueue, FakeSender
from tests.support.waiting import wait_until
from trunkline.client import OutboxFullError, StorageError
from trunkline.client.outbox import forwarder, stored_message
from trunkline.client.sdk import as_message


@pytest.fixture
def queue(queues):
    return queues[0]


@pytest.fixture
def open_outbox(form, queue, database):
    return lambda to=queue, **options: form.Outbox(form.fake(FakeSender(to)), database, **options)


def message(id, size=1, **fields):
    return ServiceBusMessage(bytes(size), message_id=id, **fields)


def test_it_resumes_in_order_after_a_restart(open_outbox, queue):
    ids = [str(n) for n in range(100)]
    queue.fail()
    outbox = open_outbox()
    for id in ids:
        outbox.send_messages(message(id))
    assert not outbox.flush(0.05)
    assert "is down" in wait_until(lambda: outbox.status().last_error)
    outbox.close()
    queue.heal()
    outbox = open_outbox()
    wait_until(lambda: queue.ids() == ids)
    assert queue.sends[-1] == 100
    assert outbox.flush(60)
    assert (outbox.status().waiting, outbox.status().size_bytes) == (0, 0)


def test_it_joins_a_transaction(open_outbox, queue, connection):
    outbox = open_outbox()
    outbox.send_messages(message("undone"), transaction=connection)
    connection.rollback()
    outbox.send_messages([message("a"), message("b")], transaction=connection)
    assert outbox.status().waiting == 0
    connection.commit()
    wait_until(lambda: queue.ids() == ["a", "b"])


def test_a_connection_outside_a_transaction_is_refused(open_outbox, connection):
    if isinstance(connection, sqlite3.Connection):
        connection.isolation_level = None
    else:
        connection.autocommit = True
    with pytest.raises(ValueError, match="begin a transaction"):
        open_outbox().send_messages(message("a"), transaction=connection)


def test_a_fresh_sqlite_transaction_waits_for_another_writer(form, queue, tmp_path):
    path = tmp_path / "app.db"
    outbox = form.Outbox(form.fake(FakeSender(queue)), path)
    ours, other = (sqlite3.connect(path, timeout=60, check_same_thread=False) for _ in range(2))
    other.execute("BEGIN IMMEDIATE")
    threading.Timer(0.1, other.close).start()
    ours.execute("BEGIN")
    outbox.send_messages(message("a"), transaction=ours)
    ours.commit()
    ours.close()
    wait_until(lambda: queue.ids() == ["a"])


def test_a_connection_to_another_file_is_refused(form, queue, tmp_path):
    outbox = form.Outbox(form.fake(FakeSender(queue)), tmp_path / "one.db")
    other = sqlite3.connect(tmp_path / "other.db", check_same_thread=False)
    with pytest.raises(ValueError, match=r"other\.db, not to .*one\.db"):
        outbox.send_messages(message("a"), transaction=other)
    other.close()


def test_a_full_outbox_refuses_a_whole_send_until_it_has_room(open_outbox, queue):
    queue.hang()
    outbox = open_outbox(max_bytes=25_000)
    outbox.send_messages(message("a", 10_000))
    with pytest.raises(OutboxFullError, match="25,000 bytes"):
        outbox.send_messages([message("b", 10_000), message("c", 10_000)])
    queue.heal()
    outbox.flush(60)
    outbox.send_messages([message("d", 10_000), message("e", 10_000)])
    outbox.flush(60)
    assert queue.ids() == ["a", "d", "e"]


def test_a_refused_message_is_set_aside_and_can_be_retried(open_outbox, queue):
    queue.size_max = 1000
    outbox = open_outbox()
    outbox.send_messages([message("a"), message("big", 2000), message("b"), message("bad", 9000)])
    assert outbox.flush(60)
    big, bad = outbox.set_aside()
    assert (queue.ids(), big.message.message_id) == (["a", "b"], "big")
    assert "MessageSizeExceededError" in big.error
    queue.size_max = 5000
    assert (outbox.discard([bad.position]), outbox.retry()) == (1, 1)
    assert outbox.flush(60)
    assert (queue.ids(), outbox.status().size_bytes) == (["a", "b", "big"], 0)


def test_a_damaged_message_is_set_aside(form, queue, tmp_path):
    path = tmp_path / "outbox.db"
    queue.fail()
    outbox = form.Outbox(form.fake(FakeSender(queue)), path)
    outbox.send_messages([message("a"), ServiceBusMessage("pay 100"), message("b")])
    outbox.close()
    wait_until(lambda: b"pay 100" in path.read_bytes())
    path.write_bytes(path.read_bytes().replace(b"pay 100", b"pay 900"))
    queue.heal()
    outbox = form.Outbox(form.fake(FakeSender(queue)), path)
    assert outbox.flush(60)
    (held,) = outbox.set_aside()
    assert (queue.ids(), held.damaged, "checksum" in held.error) == (["a", "b"], True, True)


def test_a_batch_keeps_to_one_session(open_outbox, queue):
    outbox = open_outbox()
    outbox.send_messages([message(id, session_id=id[0]) for id in ("a1", "a2", "b1", "a3")])
    outbox.flush(60)
    assert (queue.ids(), queue.sends) == (["a1", "a2", "b1", "a3"], [2, 1, 1])


def test_one_of_several_forwards_and_another_takes_over(open_outbox, queue):
    outboxes = [open_outbox(), open_outbox()]
    ids = [str(n) for n in range(40)]
    for n, id in enumerate(ids):
        outboxes[n % 2].send_messages(message(id))
    outboxes[0].close()
    outboxes[1].send_messages(message("last"))
    assert outboxes[1].flush(60)
    assert queue.ids() == [*ids, "last"]


def test_outboxes_in_one_database_keep_apart(open_outbox, queue):
    other = FakeQueue("invoices")
    queue.fail()
    open_outbox().send_messages(message("order"))
    open_outbox(other).send_messages(message("invoice"))
    wait_until(lambda: other.ids() == ["invoice"])
    with pytest.raises(ValueError, match="another name"):
        open_outbox(FakeQueue("orders"))


def test_it_reports_what_it_holds_and_waits_if_that_fails(open_outbox, queue, monkeypatch):
    monkeypatch.setattr(forwarder, "REVIEW_EVERY_S", 0)
    monkeypatch.setattr(forwarder, "REVIEW_RETRY_S", 0)
    told, broken = [], [True]

    def keep(messages):
        told.extend(message.message_id for message in messages)
        if broken:
            raise ValueError("The payload store is down.")

    outbox = open_outbox(on_hold=keep)
    outbox.send_messages([message("a"), message("big", 300_000)])
    assert "store is down" in wait_until(lambda: outbox.status().last_error)
    assert queue.sends == []
    broken.clear()
    assert outbox.flush(60)
    told.clear()
    wait_until(lambda: "big" in told)


def test_it_schedules(open_outbox, queue):
    when = datetime(2040, 1, 2, tzinfo=UTC)
    outbox = open_outbox()
    assert outbox.schedule_messages(message("a"), when) == []
    outbox.flush(60)
    assert queue.messages[0].scheduled_enqueue_time_utc == when


def test_a_newer_format_is_refused(open_outbox, connection):
    open_outbox().close()
    connection.execute("UPDATE trunkline_versions SET version = version + 1")
    connection.commit()
    with pytest.raises(StorageError, match="newer Trunkline"):
        open_outbox()


def test_a_file_that_is_no_database_is_refused_and_left_alone(form, queue, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("my notes\n" * 100)
    with pytest.raises(StorageError, match=r"notes\.txt: file is not a database"):
        form.Outbox(form.fake(FakeSender(queue)), notes)
    assert notes.read_text() == "my notes\n" * 100


SCALARS = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(), st.binary()),
    *(
        st.uuids(),
        st.datetimes(timezones=st.just(UTC)).map(lambda time: time.replace(fold=0)),
        st.decimals(allow_nan=False),
    ),
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(SCALARS, inner), max_leaves=6
)
BODIES = st.one_of(
    st.fixed_dictionaries({"data_body": st.lists(st.binary(), min_size=1)}),
    st.fixed_dictionaries({"sequence_body": st.lists(st.lists(SCALARS), min_size=1, max_size=3)}),
    st.fixed_dictionaries({"value_body": VALUES}),
)


def parts(message):
    return repr({name: part for name, part in vars(message.raw_amqp_message).items() if part})


@given(BODIES, st.dictionaries(st.text(), SCALARS, max_size=4))
def test_any_body_is_stored_with_its_types(body, properties):
    sent = as_message(AmqpAnnotatedMessage(**body, application_properties=properties))
    assert parts(stored_message.decode(stored_message.encode(sent))) == parts(sent)


def test_every_field_is_stored():
    sent = ServiceBusMessage(
        "body",
        application_properties={"id": uuid.uuid4(), b"price": Decimal("1.10")},
        time_to_live=timedelta(minutes=5),
        scheduled_enqueue_time_utc=datetime.now(UTC),
        **dict.fromkeys(["session_id", "partition_key", "subject", "to", "reply_to"], "x"),
        **dict.fromkeys(["content_type", "correlation_id", "reply_to_session_id"], "y"),
    )
    assert parts(stored_message.decode(stored_message.encode(sent))) == parts(sent)
