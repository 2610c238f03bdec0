"""What arrives, as Microsoft's SDK sees it. The source refuses every extension of Trunkline's."""

import random
import threading
from dataclasses import replace
from datetime import timedelta

import pytest
from azure.servicebus import ServiceBusClient, ServiceBusMessage, ServiceBusMessageState
from azure.servicebus.exceptions import MessageNotFoundError
from azure.servicebus.management import SqlRuleAction, SqlRuleFilter

from tests.federation.migration.conftest import body, later
from tests.support.waiting import DEADLINE_S, wait_until
from trunkline.claims.claim import PROPERTY
from trunkline.federation.migration import migration as rounds
from trunkline.remote.links import Received
from trunkline.remote.operations import Operations
from trunkline.servicebus.errors import BusError

slow = pytest.mark.servers
SHOWN = (
    "message_id",
    "subject",
    "correlation_id",
    "application_properties",
    "enqueued_time_utc",
    "scheduled_enqueue_time_utc",
    "delivery_count",
    "dead_letter_reason",
    "dead_letter_error_description",
    "state",
)


def facts(messages):
    return [[body(each), *(getattr(each, name) for name in SHOWN)] for each in messages]


def test_each_state_arrives_as_it_was_and_keeps_its_number(azure, own, migrate):
    azure.admin.create_queue("pay", default_message_time_to_live=timedelta(days=400))
    azure.send("pay", "done", "dead", "deferred", "tried")
    azure.send("pay", "brief", time_to_live=timedelta(hours=1), application_properties={"n": 7})
    azure.send("pay", "long", subject="s", correlation_id="c")
    scheduled = azure.schedule("pay", "scheduled", later(hours=2))
    (done,) = azure.settle("pay", "complete")
    azure.settle("pay", "dead_letter", reason="Declined", error_description="No funds")
    (deferred,) = azure.settle("pay", "defer")
    azure.settle("pay", "abandon")
    main, dead = azure.peek("pay"), azure.peek("pay", sub_queue="deadletter")

    rows = migrate().rows
    assert [row[1:] for row in rows] == [
        ("active or deferred", 4, 4, 0, 4),
        ("scheduled", 1, 1, 0, 1),
        ("dead-lettered", 1, 1, 0, 1),
    ]
    arrived = own.peek("pay")
    assert sorted(facts(arrived)) == sorted(facts(main))
    assert facts(own.peek("pay", sub_queue="deadletter")) == facts(dead)
    assert min(each.sequence_number for each in arrived) > scheduled
    taken = own.settle("pay", "complete", 3)
    assert [body(each) for each in taken] == ["tried", "brief", "long"]
    assert taken[1].expires_at_utc == main[2].enqueued_time_utc + timedelta(hours=1)
    ends_ms = taken[2].raw_amqp_message.properties.absolute_expiry_time
    assert ends_ms / 1000 == pytest.approx(later(days=400).timestamp(), abs=600)

    for stale in (done.sequence_number, deferred.sequence_number):
        with pytest.raises(MessageNotFoundError):
            own.cancel("pay", stale)
    assert [body(each) for each in own.deferred("pay", [deferred.sequence_number])] == ["deferred"]
    own.cancel("pay", scheduled)
    assert own.peek("pay") == azure.peek("pay") == []


def test_sessions_arrive_in_order_with_their_states(azure, own, migrate):
    azure.admin.create_queue("tills", requires_session=True, enable_partitioning=True)
    azure.send("tills", *map(str, range(30)), session_id="a")
    azure.send("tills", "aside", session_id="b")
    (aside,) = azure.settle("tills", "defer", session_id="b")
    azure.set_state("tills", "a", b"open")
    azure.set_state("tills", "no messages", b"\0\xff")

    migrate()
    assert own.bodies("tills", session_id="a") == list(map(str, range(30)))
    assert [own.state("tills", each) for each in ("a", "no messages")] == [b"open", b"\0\xff"]
    assert body(*own.deferred("tills", [aside.sequence_number], session_id="b")) == "aside"
    assert azure.state("tills", "a") == b"open"
    own.set_state("tills", "a", None)
    assert not any(row.moved for row in migrate().rows)
    assert own.state("tills", "a") is None


def test_ids_that_were_used_again_are_no_duplicates(azure, own, migrate):
    """The target's window is the longer one, as any window is for ids that arrive together."""
    azure.admin.create_queue("pay")
    own.admin.create_queue("pay", requires_duplicate_detection=True)
    azure.send("pay", "Monday", "Friday", message_id="rent")
    migrate()
    own.send("pay", "a sender's retry", message_id="rent")
    assert own.bodies("pay") == ["Monday", "Friday"]
    assert migrate.told == ["Kept as the target has them: requires_duplicate_detection of pay."]


@slow
def test_each_subscription_keeps_its_own_backlog_while_the_topic_goes_on(
    azure, own, migrate, monkeypatch
):
    azure.admin.create_topic("sales")
    every, odd, copied = (f"sales/Subscriptions/{name}" for name in ("every", "odd", "copied"))
    azure.admin.create_queue("archive")
    azure.admin.create_subscription("sales", "every")
    azure.admin.create_subscription("sales", "copied", forward_to="archive")
    azure.admin.create_subscription("sales", "odd")
    azure.admin.delete_rule("sales", "odd", "$Default")
    rule = {"filter": SqlRuleFilter("n % 2 = 1"), "action": SqlRuleAction("SET n = n * 10")}
    azure.admin.create_rule("sales", "odd", "odd", **rule)
    scheduled = azure.schedule("sales", "tomorrow", later(days=1))

    def publish(numbers):
        with azure.server.client().get_topic_sender("sales") as sender:
            for n in numbers:
                sender.send_messages(ServiceBusMessage(str(n), application_properties={"n": n}))

    def go_on():
        wait_until(lambda: hasattr(migrate, "running") and migrate.running.run.moved)
        publish(range(20, 200))
        rounds.QUIET_S = 0

    publish(range(20))
    azure.settle(every, "complete", 5)
    monkeypatch.setattr(rounds, "QUIET_S", DEADLINE_S)
    publisher = threading.Thread(target=go_on)
    publisher.start()
    migrate()
    publisher.join()

    assert own.bodies(every) == list(map(str, range(5, 200)))
    assert [m.application_properties[b"n"] for m in own.peek(odd)] == list(range(10, 2000, 20))
    assert own.bodies("archive") == list(map(str, range(200)))
    assert own.operator.bodies(copied) == []
    assert own.bodies("sales") == ["tomorrow"]
    own.cancel("sales", scheduled)


@slow
def test_large_bodies_in_every_state(azure, own, migrate):
    azure.admin.create_topic("scans")
    azure.change("scans", max_message_size_kb=8192)
    azure.admin.create_subscription("scans", "all")
    path = "scans/Subscriptions/all"
    texts = [random.Random(n).randbytes(1_500_000).hex() for n in range(4)]
    azure.send("scans", texts[0], texts[1], "small", texts[2])
    azure.schedule("scans", texts[3], later(days=1))
    azure.settle(path, "dead_letter")
    azure.settle(path, "defer")
    migrate()
    assert own.bodies(path) == ["small", texts[2], texts[1]]
    assert own.bodies(path, sub_queue="deadletter") + own.bodies("scans") == [texts[0], texts[3]]


@slow
def test_entities_that_are_disabled_or_forward(azure, own, migrate):
    azure.admin.create_queue("off", enable_partitioning=True)
    azure.admin.create_queue("on")
    azure.admin.create_queue("onward")
    azure.admin.create_queue("letters")
    azure.admin.create_queue("idle", requires_session=True)
    azure.send("off", "waiting")
    azure.set_state("idle", "a", b"kept")
    azure.send("onward", "dead", "deferred")
    azure.settle("onward", "dead_letter")
    azure.settle("onward", "defer")
    azure.schedule("onward", "scheduled", later(days=1))
    azure.send("letters", "stuck")
    azure.settle("letters", "dead_letter")
    azure.change("onward", forward_to="on")
    for path in ("off", "idle"):
        azure.change(path, status="Disabled")
    azure.change("letters", forward_dead_letters_to="off")
    azure.send("onward", "forwarded")
    wait_until(lambda: azure.operator.bodies("letters", states=["transfer-dead-lettered"]))
    exported = azure.server.run("export").stdout

    migrate()
    assert azure.server.run("export").stdout == own.server.run("export").stdout == exported
    assert own.operator.bodies("off") + own.bodies("on") == ["waiting", "forwarded"]
    assert own.operator.bodies("onward", states=["scheduled"]) == ["scheduled"]
    assert own.operator.bodies("onward", states=["deferred"]) == ["deferred"]
    assert own.bodies("onward", sub_queue="deadletter") == ["dead"]
    (stuck,) = own.peek("letters", sub_queue="transferdeadletter")
    assert (body(stuck), stuck.dead_letter_source) == ("stuck", "letters")
    assert stuck.dead_letter_reason
    own.change("idle", status="Active")
    assert own.state("idle", "a") == b"kept"


@slow
def test_partitions_that_answer_and_count_as_azures_do(azure, own, migrate, monkeypatch):
    """Their numbers begin at 51 << 48, and a peek gives one message of whichever answers first."""
    azure.admin.create_queue("wide", enable_partitioning=True)
    for n in range(24):
        azure.send("wide", f"deferred {n}", partition_key=str(n))
    deferred = {body(m): m.sequence_number for m in azure.settle("wide", "defer", 24)}
    scheduled = [azure.schedule("wide", f"scheduled {n}", later(days=1)) for n in range(12)]
    offset, dice = (51 << 48) + (1 << 40), random.Random(1)
    number, peek = Received.sequence_number.fget, Operations.peek

    async def peek_one(self, first=0, count=1, session_id=None):
        page = await peek(self, max(first - offset, 0), 250, session_id)
        heads = {each.sequence_number >> 48: each for each in reversed(page)}
        return [dice.choice(list(heads.values()))] if heads else []

    def with_own_numbers(method):
        return lambda self, numbers, *rest: method(self, [n - offset for n in numbers], *rest)

    monkeypatch.setattr(Received, "sequence_number", property(lambda m: number(m) + offset))
    monkeypatch.setattr(Operations, "peek", peek_one)
    for name in ("cancel", "receive_deferred"):
        monkeypatch.setattr(Operations, name, with_own_numbers(getattr(Operations, name)))
    migrate()

    arrived = own.peek("wide")
    assert len(arrived) == 36
    assert all(each.sequence_number % (1 << 48) > 1 << 40 for each in arrived)
    one = next(each for each in arrived if each.state == ServiceBusMessageState.DEFERRED)
    numbers = [one.sequence_number, *(n + offset for b, n in deferred.items() if b != body(one))]
    assert sorted(map(body, own.deferred("wide", numbers))) == sorted(deferred)
    own.cancel("wide", [n + offset for n in scheduled])
    assert own.peek("wide") == []


@slow
def test_keys_are_copied_until_the_first_run_has_begun(azure, own, migrate):
    for side in (azure, own):
        side.admin.create_queue("applied")
    azure.admin.create_queue("new")
    for path in ("applied", "new"):
        key = azure.operator.post("key", name="till", rights=["Send"], entity=path)
        migrate()
        till = replace(own.server.connection, key_name="till", key=key["primary_key"])
        if path == "applied":
            with ServiceBusClient.from_connection_string(till.text()).get_queue_sender(path) as to:
                to.send_messages(ServiceBusMessage("only the host has changed"))
            own.operator.post("key/delete", name="till", entity=path)
    assert own.operator.post("keys", all=True)["keys"][1:] == []
    assert "Kept as the target has them: the keys of applied." in migrate.told


@slow
def test_what_the_target_refuses_stays_at_the_source(azure, own, migrate):
    azure.admin.create_queue("full", max_delivery_count=1)
    azure.admin.create_queue("large")
    azure.change("large", max_message_size_kb=4096)
    own.operator.create("full", max_size_mb=1)
    own.admin.create_queue("large")
    for side in (azure, own):
        side.admin.create_queue("tills", requires_session=True)
        side.set_state("tills", "a", f"of {side.server.port}")
    texts = [str(n) * 200_000 for n in range(8)]
    azure.send("full", *texts)
    azure.send("large", "before", "x" * 3_000_000, "after")
    azure.send("tills", "needs its state", session_id="a")

    problems = "\n".join(migrate(whole=False).problems)
    for cause in ("maximum entity size", "large: Message 2 was refused", "another state"):
        assert cause in problems
    assert own.bodies("full") + azure.bodies("full") == texts
    assert own.bodies("large") == ["before", "after"]
    assert own.bodies("tills", session_id="a") == []

    own.change("full", max_size_mb=10)
    own.change("large", max_message_size_kb=4096)
    own.set_state("tills", "a", None)
    migrate()
    assert own.bodies("full") == texts
    assert len(own.bodies("large")) == 3
    assert own.state("tills", "a") == f"of {azure.server.port}".encode()


def test_a_target_whose_numbers_could_be_the_sources_is_refused(azure, own, migrate):
    for side in (azure, own):
        side.admin.create_queue("pay")
        side.schedule("pay", "number 1", later(days=1))
    with pytest.raises(BusError, match="may have given too"):
        migrate()
    assert azure.bodies("pay") == ["number 1"]


@slow
def test_a_sweep_at_the_source_is_told_where_claims_went(azure, own, migrate):
    azure.admin.create_queue("scans")
    azure.send("scans", "", application_properties={PROPERTY: "a claim"})
    migrate()
    (trail,) = [each for each in azure.admin.list_queues() if each.name != "scans"]
    assert trail.user_metadata.endswith(own.tap.connection.netloc)
