"""What each pattern means, between real servers and as the official SDK sees it."""

import datetime as dt
import signal
import uuid

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.amqp import AmqpAnnotatedMessage
from azure.servicebus.management import SqlRuleFilter

from tests.federation.harness import (
    Runner,
    bodies,
    by_session,
    count,
    federate,
    like_azure,
    properties,
    send,
    settle,
    take,
    until_count,
    write_file,
)
from tests.support.proxy import Proxy
from tests.support.server import Server
from tests.support.waiting import wait_until


@pytest.fixture
def eu(server):
    return server


@pytest.fixture(scope="module")
def us(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("us") / "data") as running:
        yield running


@pytest.fixture
def queues(eu, us, name):
    def create(**options):
        for region in (eu, us):
            with region.admin() as admin:
                admin.create_queue(name, **options)

    return create


@pytest.fixture
def topics(eu, us, name):
    def create(subscriptions=("app",), **options):
        for region in (eu, us):
            with region.admin() as admin:
                admin.create_topic(name)
                for subscription in subscriptions:
                    admin.create_subscription(name, subscription, **options)
        return f"{name}/Subscriptions/app"

    return create


@pytest.fixture
def file(eu, us, name, tmp_path):
    def write(task, **endpoints):
        text = f"[tasks.@]\n{task}".replace("@", name)
        return write_file(tmp_path, {"eu": eu, "us": us} | endpoints, text)

    return write


MOVE = 'from = "eu/@"\nto = "us/@"\n'


def between(pattern, path="@", first="eu", second="us"):
    return f'pattern = "{pattern}"\nbetween = ["{first}/{path}", "{second}/{path}"]\nlock = "5s"\n'


def test_a_copy_is_the_same_message_with_its_history(eu, us, name, queues, file):
    queues()
    details = {
        "message_id": "m1",
        "correlation_id": "c1",
        "subject": "sale",
        "content_type": "application/octet-stream",
        "to": "till",
        "reply_to": "answers",
        "session_id": "s1",
        "time_to_live": dt.timedelta(hours=1),
    }
    own = {"Diagnostic-Id": "00-abc", "traceparent": "00-abc", "n": 7, "id": uuid.uuid4()}
    original = ServiceBusMessage(
        b"\x00\xff", application_properties=own | {"repl-sequence": "41"}, **details
    )
    send(eu, name, [original])
    send(eu, name, [AmqpAnnotatedMessage(sequence_body=[[1, 2], [3]])])
    with Runner(file(MOVE)):
        copy, sequence = take(us, name, 2)
    assert b"".join(copy.body) == b"\x00\xff" and list(sequence.body) == [[1, 2], [3]]
    assert {field: getattr(copy, field) for field in details} == details
    found = properties(copy)
    assert dt.datetime.fromisoformat(found.pop("repl-enqueue-time")) <= copy.enqueued_time_utc
    assert found == own | {"repl-sequence": "41;1"}
    assert not any(b"trunkline" in key for key in copy.raw_amqp_message.annotations)


def test_what_the_target_refuses_is_dead_lettered_alone(eu, us, name, file):
    with eu.admin() as near, us.admin() as far:
        near.update_queue(near.create_queue(name), max_message_size_in_kilobytes=1024)
        far.create_queue(name, requires_session=True)
    send(
        eu, name, [ServiceBusMessage(str(n), session_id="s" if n != 5 else None) for n in range(9)]
    )
    send(eu, name, [ServiceBusMessage("x" * 400_000, session_id="s")])
    with Runner(file(MOVE)):
        letters = take(eu, f"{name}/$DeadLetterQueue", 2)
    assert bodies(take(us, name, 8, sessions=True)) == list("01234678")
    assert {(len(str(m)), m.dead_letter_reason) for m in letters} == {
        (1, "TargetRefused"),
        (400_000, "TargetRefused"),
    }


def test_a_dead_letter_that_is_moved_does_not_expire(eu, us, name, queues, file):
    queues()
    send(eu, name, [ServiceBusMessage("late", time_to_live=dt.timedelta(hours=1))])
    settle(eu, name, 1, "dead_letter_message")
    with Runner(file('from = "eu/@/$DeadLetterQueue"\nto = "us/@"')):
        (letter,) = take(us, name, 1)
    assert (str(letter), letter.time_to_live) == ("late", None)
    assert not letter.raw_amqp_message.properties.absolute_expiry_time


def test_many_sessions_go_between_partitioned_queues_and_two_runners(eu, us, name, queues, file):
    queues(requires_session=True, enable_partitioning=True)
    expected = {f"s{s}": [str(n) for n in range(30)] for s in range(8)}
    with Runner(file(MOVE), "a") as first, Runner(file(MOVE), "b") as second:
        first.until("running"), second.until("running")
        for session, texts in expected.items():
            send(eu, name, [ServiceBusMessage(text, session_id=session) for text in texts])
        assert by_session(take(us, name, 240, sessions=True)) == expected


@pytest.mark.parametrize("sessions", [False, True])
def test_a_long_refusal_uses_no_delivery_count(eu, us, name, queues, file, sessions):
    queues(lock_duration="PT5S", max_delivery_count=1, requires_session=sessions)
    with Runner(file(MOVE)) as runner, us.admin() as admin:
        runner.until("running")
        admin.update_queue(admin.get_queue(name), status="SendDisabled")
        send(eu, name, [ServiceBusMessage(str(n), session_id="s") for n in range(50)])
        wait_until(lambda: runner.samples("lag_seconds")[0] > 6)  # longer than a lock lasts
        assert runner.samples("state", state="retrying") == [1]
        assert runner.samples("backlog_messages") == [50]
        assert runner.stop() == 0
        admin.update_queue(admin.get_queue(name), status="Active")
        runner.start()
        assert bodies(take(us, name, 50, sessions)) == [str(n) for n in range(50)]
    assert count(eu, f"{name}/$DeadLetterQueue") == 0


def test_a_key_that_cannot_manage_is_enough_for_a_move(eu, us, name, queues, file):
    queues(requires_session=True)
    send(eu, name, [ServiceBusMessage("one", session_id="s")])
    keys = {}
    for endpoint, region, right in (("eu", eu, "Listen"), ("us", us, "Send")):
        keys[endpoint] = region.run("key", "create", name, "--rights", right).stdout.strip()
    with Runner(file(MOVE, **keys)):
        assert bodies(take(us, name, 1, sessions=True)) == ["one"]


@pytest.mark.parametrize("kind", ["trunkline", "azure"])
def test_all_active_replicates_a_republished_copy_and_never_loops(eu, us, name, topics, file, kind):
    app = topics()
    endpoints = {"us": like_azure(us)} if kind == "azure" else {}
    with Runner(file(between("all-active"), **endpoints)) as runner:
        runner.until("running")
        send(eu, name, ["first"])
        (copy,) = take(us, app, 1)
        republished = ServiceBusMessage("again", application_properties=copy.application_properties)
        send(us, name, [republished])
        until_count(eu, app, 2)
        for region in (eu, us):  # behind whatever might be on its way round again
            send(region, name, ["last"])
        assert bodies(take(eu, app, 4)) == ["first", "again", "last", "last"]
        assert bodies(take(us, app, 3)) == ["again", "last", "last"]


def test_a_frozen_runner_is_taken_over_without_breaking_the_order(eu, us, name, topics, file):
    app = topics()
    with Runner(file(MOVE), "a") as first:
        first.until("running")
        with Runner(file(MOVE), "b") as second:
            second.until("standby")
            first.process.send_signal(signal.SIGSTOP)
            try:
                send(eu, name, [str(n) for n in range(100)])
                until_count(us, app, 100)
            finally:
                first.process.send_signal(signal.SIGCONT)
            first.until("standby")
            send(eu, name, ["100"])
            assert bodies(take(us, app, 101)) == [str(n) for n in range(101)]


def test_without_extensions_a_successor_outwaits_the_old_locks(eu, us, name, topics, file):
    app = topics()
    with Proxy(us.port) as link:
        endpoints = {"eu": like_azure(eu), "us": link.route(us.connection_string)}
        with Runner(file(MOVE + 'lock = "5s"', **endpoints)) as runner:
            runner.until("running")
            link.black_hole()
            send(eu, name, [str(n) for n in range(100)])
            wait_until(lambda: link.bytes_dropped and runner.samples("lag_seconds")[0])
            runner.kill()
            link.heal()
            runner.start()
            assert bodies(take(us, app, 100)) == [str(n) for n in range(100)]


def test_a_standby_gets_each_subscription_with_its_rules(eu, us, name, topics, file):
    app, audit = topics(subscriptions=()), f"{name}/Subscriptions/audit"
    with eu.admin() as admin:
        admin.create_subscription(name, "app")
        admin.create_subscription(name, "audit")
        admin.create_rule(name, "audit", "large", filter=SqlRuleFilter("n >= 2"))
        admin.delete_rule(name, "audit", "$Default")
    with Runner(file(between("active-passive"))) as runner:
        runner.until("running")
        send(
            eu, name, [ServiceBusMessage(str(n), application_properties={"n": n}) for n in range(5)]
        )
        until_count(us, app, 5)
        settle(eu, app, 3, "complete_message")
        settle(eu, app, 1, "dead_letter_message")
        assert bodies(take(us, app, 1)) == ["4"]
        assert bodies(take(us, audit, 3)) == ["2", "3", "4"]
        assert (count(eu, app), count(eu, audit)) == (1, 3)
    send(us, name, [ServiceBusMessage("small", application_properties={"n": 1})])
    assert (count(us, app), count(us, audit)) == (1, 0)


def test_on_azure_the_standbys_copies_expire_instead(eu, us, name, topics, file):
    app = topics()
    task = between("active-passive")
    assert "set `keep" in federate(file(task, us=like_azure(us))).stderr
    with Runner(file(task + 'keep = "2m"', us=like_azure(us))) as runner:
        runner.until("running")
        send(eu, name, ["one"])
        assert take(us, app, 1)[0].time_to_live == dt.timedelta(minutes=2)
    assert take(eu, app, 1)[0].time_to_live is None


def test_a_message_spills_once_to_that_subscription_alone(eu, us, name, topics, file):
    app = topics(["app", "other"], max_delivery_count=1)
    final = f"federation.{name}.dead-letters"
    with Runner(file(between("spillover", "@/Subscriptions/app"))) as runner:
        runner.until("running")
        send(eu, name, ["poison", "invalid"])
        settle(eu, app, 1, "abandon_message")
        settle(eu, app, 1, "dead_letter_message", reason="Invalid", error_description="No total.")
        settle(us, app, 1, "abandon_message")
        (poison,), (invalid,) = take(us, final, 1), take(eu, final, 1)
        send(eu, name, [ServiceBusMessage("late", time_to_live=dt.timedelta(seconds=1))])
        wait_until(lambda: sum(runner.samples("moved_total")) == 2)
        (late,) = take(us, final, 1)
    assert (str(poison), poison.dead_letter_reason) == ("poison", "MaxDeliveryCountExceeded")
    assert (str(invalid), invalid.dead_letter_error_description) == ("invalid", "No total.")
    assert (str(late), late.time_to_live) == ("late", None)
    assert count(us, f"{name}/Subscriptions/other") == count(eu, app) == 0


def test_a_plan_or_a_bad_file_creates_nothing(eu, us, name, topics, file):
    topics(subscriptions=())
    task = between("all-active")
    plan = federate(file(task), "--plan")
    assert f"create subscription eu/{name}/Subscriptions/federation.{name}.us" in plan.stdout
    refused = federate(file(task + '[tasks.bad]\nfrom = "eu/@"\nto = "us/absent"'))
    assert (refused.returncode, refused.stderr) == (
        1,
        "trunkline: tasks.bad.to: us/absent does not exist\n",
    )
    with eu.admin() as admin:
        assert list(admin.list_subscriptions(name)) == []
    assert federate(file(task), "--prepare").returncode == 0
    assert "Nothing needs to be created" in federate(file(task), "--plan").stdout


def test_a_region_that_is_away_at_the_start_holds_up_no_other(eu, us, name, topics, file, tmp_path):
    app = topics()
    with Server(tmp_path / "asia") as asia:
        with asia.admin() as admin:
            admin.create_topic(name)
            admin.create_subscription(name, "app")
        asia.stop()
        task = 'pattern = "all-active"\nbetween = ["eu/@", "us/@", "asia/@"]'
        assert "incomplete" in federate(file(task, asia=asia), "--plan").stderr
        with Runner(file(task, asia=asia)) as runner:
            wait_until(lambda: runner.samples("backlog_messages", source=f"eu/{name}") == [0, 0])
            send(eu, name, ["one"])
            until_count(us, app, 1)
            asia.start()
            assert bodies(take(asia, app, 1)) == ["one"]
