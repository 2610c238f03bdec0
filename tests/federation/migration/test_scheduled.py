"""A scheduled message's copy is held back until its cancellation has succeeded."""

import threading

import pytest

from tests.federation.migration.conftest import Died, body, later
from tests.support.waiting import wait_until
from trunkline.remote.operations import Operations

CANCEL = b"cancel-scheduled-message"
MARK = b"repl-cancellation"

slow = pytest.mark.servers


@pytest.fixture
def dying(migrate, monkeypatch):
    """A run that ends just before its first cancellation, or just after it."""

    def run(cancels):
        cancel = Operations.cancel

        async def last(self, numbers):
            if cancels:
                await cancel(self, numbers)
            raise Died

        with monkeypatch.context() as patch, pytest.raises(Died):
            patch.setattr(Operations, "cancel", last)
            migrate()

    return run


def marks(messages):
    return [(body(each), (each.application_properties or {}).get(MARK)) for each in messages]


@pytest.mark.parametrize(("cancels", "mark"), [(False, None), (True, b"unknown")])
def test_the_next_run_ends_a_hold(azure, own, migrate, dying, cancels, mark):
    azure.admin.create_queue("pay")
    number = azure.schedule("pay", "rent", later(days=1))
    dying(cancels)
    assert marks(own.peek("pay")) == [("rent", b"pending")]
    migrate()
    assert marks(own.peek("pay")) == [("rent", mark)]
    assert azure.peek("pay") == []
    assert any(f"cancellation of message {number}," in line for line in migrate.told) == cancels


@slow
def test_one_that_the_source_activated_meanwhile_arrives_once(azure, own, migrate, dying, advance):
    azure.admin.create_topic("pay")
    azure.admin.create_queue("ledger")
    azure.admin.create_subscription("pay", "all", forward_to="ledger")
    azure.schedule("pay", "rent", later(hours=1))
    dying(cancels=False)
    advance(hours=2)
    assert own.peek("ledger") == []
    migrate()
    assert marks(own.peek("ledger")) == [("rent", None)]
    assert own.peek("pay") == []


@slow
def test_one_that_is_overdue_and_on_neither_side_is_delivered_and_marked(
    azure, own, migrate, dying, advance
):
    azure.admin.create_queue("pay")
    azure.schedule("pay", "rent", later(hours=1))
    dying(cancels=True)
    advance(hours=2)
    assert marks(own.peek("pay")) == [("rent", b"pending")]
    migrate()
    assert marks(own.settle("pay", "complete")) == [("rent", b"unknown")]
    assert own.peek("pay") == []


@slow
def test_a_copy_stays_held_while_its_activated_self_is_stuck(azure, own, migrate, dying, advance):
    azure.admin.create_topic("pay")
    azure.admin.create_subscription("pay", "all", requires_session=True)
    path = "pay/Subscriptions/all"
    azure.schedule("pay", "rent", later(hours=1), session_id="a")
    dying(cancels=False)
    advance(hours=2)
    azure.set_state(path, "a", b"one")
    own.set_state(path, "a", b"another")
    assert "still held back" in str(migrate(whole=False).problems)
    own.set_state(path, "a", None)
    migrate()
    assert marks(own.peek(path, session_id="a")) == [("rent", None)]
    assert own.peek("pay") == []


@slow
def test_one_that_is_nearly_due_is_not_cancelled(azure, own, migrate):
    azure.admin.create_queue("pay")
    azure.schedule("pay", "soon", when := later(seconds=3))
    cancelled = azure.tap.trap(CANCEL)
    migrate()
    (arrived,) = own.peek("pay")
    assert arrived.enqueued_time_utc >= when
    assert not cancelled.is_set()


@slow
def test_one_that_was_moved_comes_at_its_time(azure, own, migrate, advance):
    azure.admin.create_queue("pay", requires_session=True)
    azure.schedule("pay", "rent", when := later(hours=1), session_id="a")
    assert [row[1:] for row in migrate().rows][-1][:3] == ("scheduled", 1, 1)
    advance(minutes=50)
    assert own.operator.bodies("pay", states=["scheduled"]) == ["rent"]
    advance(minutes=10)
    (arrived,) = own.settle("pay", "complete", session_id="a")
    assert marks([arrived]) == [("rent", None)]
    assert arrived.enqueued_time_utc >= when


@slow
def test_a_cancellation_whose_answer_is_lost(azure, own, migrate):
    azure.admin.create_queue("pay")
    azure.schedule("pay", "rent", later(days=1))
    azure.tap.trap(CANCEL, arrives=True)
    migrate()
    assert marks(own.peek("pay")) == [("rent", b"unknown")]


@slow
def test_one_that_its_application_cancels_first_is_not_revived(azure, own, migrate, monkeypatch):
    azure.admin.create_queue("pay")
    azure.schedule("pay", "rent", later(days=1))
    cancel = Operations.cancel

    async def too_late(self, numbers):
        application = threading.Thread(target=azure.cancel, args=("pay", numbers))
        application.start()
        wait_until(lambda: not application.is_alive())
        await cancel(self, numbers)

    monkeypatch.setattr(Operations, "cancel", too_late)
    migrate()
    assert own.peek("pay") == azure.peek("pay") == []
