"""`trunkline migrate` as a process: what it says, and what becomes of one that is stopped."""

import signal
import threading
from dataclasses import replace

import pytest
from azure.servicebus import ServiceBusMessage

from tests.federation.migration.conftest import HURRIED, Side, body, later
from tests.support import forking
from tests.support.cluster import Cluster
from tests.support.postgres import Postgres
from tests.support.server import environment, run_trunkline
from tests.support.tap import Tap
from tests.support.waiting import DEADLINE_S, wait_until
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.endpoint import Endpoint
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.migration import OPERATION

slow = pytest.mark.servers
MIGRATE = ["migrate", "--from-env", "TRUNKLINE_OLD"]
STORE = b"\xa1\x05store"
ALL = QUEUE, TILLS, OFF = "", "-tills", "-off"
# Each kind of request, at the target and at the source, with the entities that bring it about.
AT_TARGET = {
    b'"stamp"': ALL,
    b"\xa1\x05begin": ALL,
    b"\xa1\x04note": [QUEUE, OFF],
    STORE: [QUEUE, TILLS],
    b"\xa1\x08likeness\xa1": [QUEUE],  # storing a scheduled message
    b"\xa1\x03end": [QUEUE],
    b"\xa1\x07session": [TILLS],
}
AT_SOURCE = {
    b"\x00\x53\x15": [QUEUE, TILLS],  # a disposition
    b"receive-by-sequence-number": [QUEUE],
    b"update-disposition": [QUEUE],
    b"cancel-scheduled-message": [QUEUE],
    b"get-session-state": [TILLS],
    b"<Status>SendDisabled": [OFF],
    b"<Status>Disabled": [OFF],
}


def variables(azure, own):
    return {
        "TRUNKLINE_OLD": azure.tap.connection_string,
        "TRUNKLINE_CONNECTION_STRING": own.tap.connection_string,
    }


@pytest.fixture
def start(azure, own, tmp_path):
    """Starts a run. All of them write to `start.log`."""
    started = []

    def start(target=own):
        env = environment(**variables(azure, target))
        started.append(forking.Fork([*MIGRATE, "--yes"], env, start.log, start.log, HURRIED))
        return started[-1]

    start.log = tmp_path / "log"
    yield start
    for each in started:
        each.kill()
    print(start.log.read_text())


def fill(azure, name, kinds=ALL):
    settings = {"lock_duration": "PT5S", "max_delivery_count": 100}
    if QUEUE in kinds:
        azure.admin.create_queue(name, **settings)
        azure.send(name, "dead", "deferred", *map(str, range(12)), message_id="one for all")
        azure.settle(name, "dead_letter")
        azure.settle(name, "defer")
        azure.schedule(name, "scheduled", later(days=1))
    if TILLS in kinds:
        azure.admin.create_queue(name + TILLS, requires_session=True, **settings)
        azure.send(name + TILLS, *map(str, range(12)), session_id="a")
        azure.set_state(name + TILLS, "a", b"state")
    if OFF in kinds:
        azure.admin.create_queue(name + OFF, **settings)
        azure.send(name + OFF, "off")
        azure.change(name + OFF, status="Disabled")


def check(azure, own, name, kinds=ALL):
    if QUEUE in kinds:
        assert own.operator.bodies(name, states=["active"]) == list(map(str, range(12)))
        for state, text in (("deferred",) * 2, ("scheduled",) * 2, ("dead-lettered", "dead")):
            assert own.operator.bodies(name, states=[state]) == [text]
        (scheduled,) = own.operator.search(name, states=["scheduled"])
        assert "pending" not in str(scheduled)
    if TILLS in kinds:
        assert own.bodies(name + TILLS, session_id="a") == list(map(str, range(12)))
        assert [side.state(name + TILLS, "a") for side in (azure, own)] == [b"state"] * 2
    if OFF in kinds:
        assert own.operator.bodies(name + OFF) == ["off"]
        assert [each.admin.get_queue(name + OFF).status for each in (azure, own)] == [
            "Disabled"
        ] * 2


def test_a_plan_changes_nothing_and_neither_does_a_no(azure, own):
    azure.admin.create_queue("pay")
    key = azure.operator.post("key", name="till", rights=["Send"], entity="pay")
    azure.send("pay", "one", "two")
    planned = run_trunkline(*MIGRATE, "--plan", env=variables(azure, own), check=True)
    assert planned.stdout.startswith("+ queue pay\n    + key till: Send\n")
    assert "2 messages to move" in planned.stdout
    assert key["primary_key"] not in planned.stdout + planned.stderr
    unanswered = run_trunkline(*MIGRATE, env=variables(azure, own))
    assert (unanswered.returncode, "pass --yes" in unanswered.stderr) == (1, True)
    assert own.operator.get("names")["names"] == []
    assert [each.delivery_count for each in azure.peek("pay")] == [0, 0]


def test_mistakes_are_named(azure, own):
    def refusal(*arguments, **changed):
        done = run_trunkline(*arguments, "--yes", env=variables(azure, own) | changed)
        assert done.returncode == 1
        assert azure.server.key not in done.stderr
        return done.stderr

    wrong_key = replace(azure.tap.connection, key="wrong").text()
    assert "not its value" in refusal("migrate", "--from-env", azure.tap.connection_string)
    assert "is not set" in refusal(*MIGRATE, TRUNKLINE_OLD="")
    assert "At the source" in refusal(*MIGRATE, TRUNKLINE_OLD=wrong_key)
    assert "same namespace" in refusal(*MIGRATE, TRUNKLINE_OLD=own.server.connection_string)


async def test_the_target_takes_a_migration_only_from_manage(own):
    own.admin.create_queue("pay")
    key = own.operator.post("key", name="app", rights=["Send", "Listen"], entity="pay")
    narrow = replace(own.server.connection, key_name="app", key=key["primary_key"])
    for connection, request, fault in [
        (narrow, {"step": "describe"}, Fault.UNAUTHORIZED),
        (own.server.connection, {"step": "begin", "above": -1}, Fault.OUT_OF_RANGE),
        (own.server.connection, {"step": "store", "messages": [{"message": b"?"}]}, Fault.ARGUMENT),
    ]:
        async with await RemoteConnection.open(Endpoint.from_connection_string(connection)) as bus:
            with pytest.raises(BusError) as refused:
                await bus.operations("pay").request(OPERATION, request)
        assert refused.value.fault is fault


@slow
def test_the_source_is_read_over_tls(azure, own):
    azure.admin.create_queue("pay")
    azure.send("pay", "one")
    secure = replace(azure.server.connection, plain_text=False).text()
    env = variables(azure, own) | {"TRUNKLINE_OLD": secure}
    assert "not trusted" in run_trunkline(*MIGRATE, "--yes", env=env).stderr
    trusting = ["--from-ca-file", azure.server.ca_file]
    done = run_trunkline(*MIGRATE, "--yes", *trusting, env=env, check=True)
    assert "Moved 1 of 1 message." in done.stderr
    assert done.stdout.splitlines()[-2].split() == ["all", "messages", "1", "1", "0", "1"]


@slow
@pytest.mark.timeout(600)
def test_killed_before_and_after_each_kind_of_request(azure, own, start):
    moments = [(own, *e) for e in AT_TARGET.items()] + [(azure, *e) for e in AT_SOURCE.items()]
    filled = {}
    for arrives in (False, True):
        for side, marker, kinds in moments:
            name = f"q{99 - len(filled)}"  # the newest has the first turn
            filled[name] = kinds
            fill(azure, name, kinds)
            running = []
            sprung = side.tap.trap(marker, lambda all=running: all[0].kill(), arrives)
            running.append(start())
            assert sprung.wait(DEADLINE_S), marker
            assert running[0].wait(DEADLINE_S) == -signal.SIGKILL
    assert start().wait(3 * DEADLINE_S) == 0
    for name, kinds in filled.items():
        check(azure, own, name, kinds)


@slow
@pytest.mark.parametrize("is_set_by_hand", [False, True])
def test_a_forward_that_a_kill_leaves_lifted_is_named(azure, own, start, is_set_by_hand):
    for name in ("pay", "ledger", "other"):
        azure.admin.create_queue(name)
    azure.schedule("pay", "rent", later(days=1))
    azure.change("pay", forward_to="ledger")
    running = []
    sprung = azure.tap.trap(b"cancel-scheduled-message", lambda: running[0].kill())
    running.append(start())
    assert sprung.wait(DEADLINE_S)
    assert "pay: lifting its forward_to at the source, which is ledger." in start.log.read_text()
    if is_set_by_hand:
        azure.change("pay", forward_to="other")

    told = run_trunkline(*MIGRATE, "--plan", env=variables(azure, own), check=True).stderr
    assert "1 scheduled messages are still held back" in told
    assert ("has yet to be set back to ledger" in told) != is_set_by_hand
    assert start().wait(DEADLINE_S) == 0
    assert azure.admin.get_queue("pay").forward_to.endswith("other" if is_set_by_hand else "ledger")


def fill_long(azure, count):
    azure.admin.create_queue("long", lock_duration="PT5M", max_delivery_count=1000)
    with azure.client.get_queue_sender("long") as sender:
        for first in range(0, count, 500):
            sender.send_messages([ServiceBusMessage(str(n)) for n in range(first, first + 500)])
    return list(map(str, range(count)))


@slow
def test_a_stop_and_the_death_of_either_server(azure, own, start):
    texts = fill_long(azure, 1000)
    azure.change("long", max_delivery_count=1)  # so a stop may not cost one delivery

    def stop():
        threading.Thread(target=first.send_signal, args=(signal.SIGTERM,)).start()

    own.tap.trap(STORE, stop, arrives=True)
    first = start()
    assert first.wait(DEADLINE_S) == 1
    assert "Run it again" in start.log.read_text()
    assert azure.admin.get_queue_runtime_properties("long").dead_letter_message_count == 0
    azure.change("long", max_delivery_count=10, lock_duration_ms=5000)

    target_died = own.tap.trap(STORE, own.server.kill, arrives=True)
    second = start()
    assert target_died.wait(DEADLINE_S)
    source_died = azure.tap.trap(b"\x00\x53\x15", azure.server.kill)
    own.server.start()
    assert source_died.wait(DEADLINE_S)
    azure.server.start()
    assert second.wait(2 * DEADLINE_S) == 0
    assert own.operator.bodies("long") == texts


@slow
def test_a_kill_dead_letters_nothing(azure, own, start):
    """At the source it does, since each message has only the one delivery."""
    azure.admin.create_queue("once", lock_duration="PT5S", max_delivery_count=1)
    texts = list(map(str, range(40)))
    azure.send("once", "failed", *texts)
    azure.settle("once", "abandon")
    running = []
    sprung = own.tap.trap(b"\xa0\x0220", lambda: running[0].kill())  # that body
    running.append(start())
    assert sprung.wait(DEADLINE_S)
    assert start().wait(DEADLINE_S) == 0
    arrived = own.peek("once")
    assert [(body(each), each.dead_letter_reason) for each in arrived] == [(t, None) for t in texts]
    assert {each.delivery_count for each in arrived} == {0}
    assert own.bodies("once", sub_queue="deadletter") == ["failed"]


@slow
def test_two_runs_at_once(azure, own, start):
    for side in (azure, own):
        side.admin.create_queue("pay")
    when = later(days=1)
    with azure.client.get_queue_sender("pay") as sender:
        sender.schedule_messages([ServiceBusMessage(f"s{n}") for n in range(200)], when)
        sender.send_messages([ServiceBusMessage(f"a{n}") for n in range(200)])
    assert [each.wait(2 * DEADLINE_S) for each in (start(), start())] == [0, 0]
    arrived = own.peek("pay")
    assert len({each.message_id for each in arrived}) == len(arrived) == 400
    assert "pending" not in str([each.application_properties for each in arrived])


@slow
def test_into_a_cluster_on_postgresql(azure, start, tmp_path):
    fill(azure, "pay")
    azure.admin.create_queue("wide", enable_partitioning=True)
    numbers = [azure.schedule("wide", str(n), later(days=1)) for n in range(8)]
    with (
        Postgres(fsync="off") as postgres,
        Cluster(tmp_path, [postgres.new_database()], size=2) as cluster,
    ):
        node = cluster.nodes[0]
        with Tap(node.connection) as tap:
            own, running = Side(node, tap), []
            sprung = tap.trap(STORE, lambda: running[0].kill(), arrives=True)
            running.append(start(own))
            wait_until(sprung.is_set)
            assert start(own).wait(2 * DEADLINE_S) == 0
        check(azure, own, "pay")
        own.cancel("wide", numbers)
        assert own.peek("wide") == []
