"""`serve --workers` is one server and one namespace, whichever worker a client comes to."""

import asyncio
import json
import socket
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from azure.servicebus import ServiceBusMessage

from tests.relay.support import Door, client
from tests.support.host import free_ports
from tests.support.server import Server, run_trunkline
from tests.support.waiting import DEADLINE_S, wait_until
from tests.support.workers import Line, Workers

pytestmark = pytest.mark.servers

LARGE = bytes(range(256)) * 8192
CONFIG = """
[server]
workers = 3
[namespace]
tier = "premium"
[queues.declared]
max_delivery_count = 4
"""


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def workers(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    (folder / "bus.toml").write_text(CONFIG)
    arguments = ["--config", folder / "bus.toml"]
    if request.param == "postgres":
        arguments.append(f"--store={request.getfixturevalue('postgres').new_database()}")
    with Workers(folder / "data", 2, *arguments) as running:
        yield running
        assert running.stop() == 0
        assert "Traceback" not in running.log() and not running.events("worker.ended")


@pytest.fixture
def lines(workers):
    with workers.lines() as found:
        yield [each[0] for each in found]


def test_it_is_ready_once_with_the_stores_shared_out(workers, lines):
    assert [len(line.stores) for line in lines] == [2, 2]
    assert len(workers.events("server.ready")) == 1
    assert {each["worker"] for each in workers.events("store.claimed")} == {0, 1}
    for line in lines:
        line.request("GET", "/health")
        assert json.load(line.getresponse())["status"] == "healthy"
        assert line.json("GET", "entity?entity=declared")["settings"]["max_delivery_count"] == 4


def test_connections_are_spread_evenly(workers):
    with ExitStack() as exits:
        opened = [Line(workers) for _ in range(20)]
        for line in opened:
            exits.callback(line.close)
        assert 8 <= [line.node for line in opened].count(opened[0].node) <= 12


def test_what_is_made_through_one_worker_is_used_at_once_through_the_other(workers, name):
    queues = [f"{name}-{number}" for number in range(4)]  # one on each store
    with workers.steered_to(0), workers.admin() as admin:
        for queue in queues:
            admin.create_queue(queue, max_message_size_in_kilobytes=4096)
    with workers.steered_to(1), workers.client(retry_total=0) as client:
        for queue in queues:
            with client.get_queue_sender(queue) as sender:
                sender.send_messages(ServiceBusMessage(LARGE))
    with workers.steered_to(0), workers.client(retry_total=0) as client:
        for queue in queues:
            with client.get_queue_receiver(queue) as receiver:
                (received,) = receiver.receive_messages(max_wait_time=DEADLINE_S)
                assert b"".join(received.body) == LARGE
                receiver.complete_message(received)


def test_each_worker_has_the_tier_of_the_file(workers, name):
    for position in range(2):
        with workers.steered_to(position), workers.admin() as admin:
            assert admin.get_namespace_properties().messaging_sku == "Premium"


def test_the_console_has_one_sign_in(workers, lines):
    one, other = lines
    code = urlsplit(one.json("POST", "login/link")["path"]).fragment.removeprefix("link=")
    login = other.json("POST", "login", link=code)["authorization"]
    assert one.call("POST", "login", link=code)[0] == 401
    assert [line.call("GET", "login", login)[0] for line in lines] == [200, 200]
    one.json("DELETE", "login", login)
    assert [line.call("GET", "login", login)[0] for line in lines] == [401, 401]


def test_a_runners_report_shows_everywhere(lines):
    task = {"name": "move", "pattern": "move", "state": "running"}
    lines[0].json("PUT", "federation/runner", tasks=[task])
    (heard,) = wait_until(lambda: lines[1].json("GET", "federation")["tasks"])
    assert (heard["name"], heard["state"]) == ("move", "running")


def test_metrics_and_the_console_count_the_connections_of_all(workers, lines):
    with ExitStack() as exits:
        for _ in range(4):
            connection = exits.enter_context(socket.create_connection(("127.0.0.1", workers.port)))
            connection.sendall(b"AMQP\3\1\0\0")
            assert connection.recv(4) == b"AMQP"
        for line in lines:
            assert line.json("GET", "overview")["connections"] == 4
            text = line.call("GET", "metrics")[1]
            assert "\ntrunkline_connections 4\n" in text
            for worker in 0, 1:
                assert f'\ntrunkline_refusals_total{{reason="busy",worker="{worker}"}} ' in text


async def test_the_relay_joins_a_listener_and_a_sender_of_different_workers(workers, name):
    async with client() as near, client() as far:
        one, other = Door(workers.connection, near), Door(workers.connection, far)
        await one.create(name)
        with workers.steered_to(0):
            control = await one.open(name, "listen")
        with workers.steered_to(1):
            connecting = asyncio.create_task(other.open(name, "connect"))
            address = (await control.receive_json())["accept"]["address"]
        with workers.steered_to(0):
            listener, sender = await one.join(address), await connecting
        await sender.send_str("across")
        assert await listener.receive_str() == "across"


def test_a_backup_of_the_running_server_has_every_store(workers, name, tmp_path):
    with workers.admin() as admin:
        admin.create_queue(name, enable_partitioning=True)
    with workers.client() as client, client.get_queue_sender(name) as sender:
        for key in map(str, range(20)):
            sender.send_messages(ServiceBusMessage(key, partition_key=key))
    store = [each for each in workers.serve_args if each.startswith("--store=")]
    workers.run("backup", tmp_path / "backup", *store, check=True)
    run_trunkline("restore", tmp_path / "backup", "--data", tmp_path / "data", check=True)
    with Server(tmp_path / "data") as restored, restored.admin() as admin:
        assert admin.get_queue_runtime_properties(name).active_message_count == 20


def test_a_second_server_is_refused_the_folder(workers):
    done = run_trunkline("serve", "--data", workers.folder, "--port", 0, "--workers", 2)
    assert done.returncode == 1 and f"Another server (process {workers.pid})" in done.stderr


def test_the_limits_of_an_address_are_for_all_workers_together(tmp_path):
    def status(token="wrong"):
        connection = exits.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        connection.settimeout(DEADLINE_S)
        head = f"GET /$trunkline/login HTTP/1.1\r\nHost: x\r\nAuthorization: {token}\r\n\r\n"
        connection.sendall(head.encode())
        return connection.recv(9999).split()[1]

    limits = "connections_per_address = 6\nfailed_sign_ins_per_minute = 3"
    (tmp_path / "bus.toml").write_text(f"[server.limits]\n{limits}")
    with Workers(tmp_path / "data", 2, "--config", tmp_path / "bus.toml") as server:
        with ExitStack() as exits:
            assert [status(server.token()) for _ in range(8)] == [b"200"] * 6 + [b"403"] * 2

        def is_closed_at_the_fourth():
            nonlocal exits
            time.sleep(1)  # a worker logs one closing a second
            with ExitStack() as exits:
                before = len(server.events("connection.over_limit"))
                for _ in range(4):  # two for each worker
                    status()
                time.sleep(0.5)  # the log's line may follow the reply
                return len(server.events("connection.over_limit")) > before

        wait_until(lambda: Line(server).close() is None)
        assert is_closed_at_the_fourth() or is_closed_at_the_fourth()  # a minute may have ended


def test_each_worker_is_a_node_on_the_next_peer_port(postgres, tmp_path):
    port = wait_until(
        lambda: (ports := free_ports(1))[0] < 65535 and _is_free(ports[0] + 1) and ports[0]
    )
    arguments = ["--peer-port", port, "--advertise", f"localhost:{port}"]
    with (
        Workers(tmp_path / "data", 2, f"--store={postgres.new_database()}", *arguments) as server,
        server.lines() as lines,
    ):
        nodes = lines[0][0].json("GET", "cluster")["nodes"]
    assert {each["address"] for each in nodes} == {f"localhost:{port}", f"localhost:{port + 1}"}
    assert {each["state"] for each in nodes} == {"this node", "reachable"}


def _is_free(port):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


@pytest.mark.parametrize(
    ("arguments", "config", "complaint"),
    [
        (["--testing"], "", "cannot have --workers"),
        ([], "[server.limits]\nmemory_mib = 100", "at least 64 for each worker"),
        (["--peer-port", 7], "", "give --store"),
        ([], "[queues.q]\nforward_to = 'nowhere'", "queues.q"),
    ],
)
def test_what_cannot_work_is_refused_in_one_line(tmp_path, arguments, config, complaint):
    (tmp_path / "bus.toml").write_text(config)
    line = ["--data", tmp_path / "data", "--port", 0, "--config", tmp_path / "bus.toml", *arguments]
    done = run_trunkline("serve", "--workers", 2, "--log-level", "error", *line)
    assert done.returncode == 1 and complaint in done.stderr
    assert done.stderr.count("\n") == 1, done.stderr
