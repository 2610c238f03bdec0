"""Workers and their parent are killed, frozen and signalled."""

import asyncio
import os
import signal
import socket
import subprocess

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.exceptions import ServiceBusError

from tests.cluster.load import Load
from tests.support.operator import Operator
from tests.support.server import TRUNKLINE, Server, environment, run_trunkline
from tests.support.waiting import DEADLINE_S, eventually, wait_until
from tests.support.workers import Workers, is_alive

pytestmark = pytest.mark.servers


class Entrance:
    """`Load` wants three nodes, and tells them apart by their ports."""

    def __init__(self, server, port):
        self.connection_string, self.ca_file = server.connection_string, server.ca_file
        self.port = port


@pytest.mark.parametrize(
    ("store", "count", "signals"),
    [
        ("sqlite", 3, [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP]),
        ("postgres", 2, [signal.SIGKILL]),
    ],
)
async def test_a_worker_that_ends_or_freezes_is_replaced_and_loses_nothing(
    request, tmp_path, store, count, signals
):
    def are_even():
        with server.lines() as lines:
            shares = [len(each[0].stores) for each in lines]
        return sum(shares) == 4 and max(shares) - min(shares) <= 1

    url = store == "postgres" and request.getfixturevalue("postgres").new_database()
    with Workers(tmp_path / "data", count, *([f"--store={url}"] if url else [])) as server:
        async with Load([Entrance(server, number) for number in range(3)], "q") as load:
            for index, number in enumerate(signals):
                victim = server.pids()[index]
                os.kill(victim, number)
                await eventually(lambda: victim not in server.pids())  # noqa: B023
                await load.progress()
                assert not is_alive(victim)
        await asyncio.to_thread(wait_until, are_even, interval_s=0.2)
        assert server.stop() == 0
        assert [each["worker"] for each in server.events("worker.ended")] == [0, 1, 2][
            : len(signals)
        ]
        assert "Traceback" not in server.log()


def test_microsofts_sdk_rides_out_the_killing_of_each_worker(tmp_path):
    """And a replacement neither forgets a login nor applies the file again."""
    (tmp_path / "bus.toml").write_text(
        "[queues.q]\nenable_partitioning = true\nrequires_duplicate_detection = true\n[queues.gone]"
    )
    with Workers(tmp_path / "data", 2, "--config", tmp_path / "bus.toml") as server:
        with server.admin() as admin:
            admin.delete_queue("gone")
        login = Operator(server).post("login", secret=server.key)["authorization"]
        retries = {"retry_total": 50, "retry_backoff_factor": 0.2, "retry_mode": "fixed"}
        with server.client(**retries) as client:
            with client.get_queue_sender("q") as sender:
                for number in range(60):
                    if number in (20, 40):
                        with server.lines() as lines:
                            assert lines[0][0].call("GET", "login", login)[0] == 200
                            os.kill(server.pids()[number // 40], signal.SIGKILL)
                    sender.send_messages(ServiceBusMessage("m", message_id=str(number)))
            ids = []
            with client.get_queue_receiver("q") as receiver:
                while len(ids) < 60:
                    first, *rest = receiver.receive_messages(60, DEADLINE_S)
                    ids += [int(each.message_id) for each in (first, *rest)]
        assert sorted(ids) == list(range(60))
        with server.lines() as lines:
            for line, *_ in lines:
                assert line.json("GET", "names", login)["names"] == ["q"]
        assert not server.events("store.released")  # the survivor's locks were never ended


def test_a_killed_parent_leaves_no_orphan_and_no_two_servers_share_the_folder(tmp_path):
    with Workers(tmp_path / "data", 2) as server:
        with server.admin() as admin:
            admin.create_queue("q", enable_partitioning=True)
        with server.client(retry_total=0) as client, client.get_queue_sender("q") as sender:
            for key in map(str, range(8)):
                sender.send_messages(ServiceBusMessage(key, partition_key=key))
            children, frozen = server.children(), server.pids()[1]
            os.kill(frozen, signal.SIGSTOP)
            try:
                server.kill()
                done = run_trunkline("serve", "--data", server.folder, "--port", 0)
                assert "A worker of an earlier server is using" in done.stderr
            finally:
                os.kill(frozen, signal.SIGCONT)
            wait_until(lambda: not any(map(is_alive, children)))
            with pytest.raises(ServiceBusError):
                sender.send_messages(ServiceBusMessage("late"))
    with Server(server.folder, port=server.port) as alone, alone.admin() as admin:
        assert admin.get_queue_runtime_properties("q").active_message_count == 8


def test_the_others_take_over_from_a_worker_that_cannot_start_again(tmp_path):
    with Workers(tmp_path / "data", 2) as server:
        (server.folder / "ca-private.pem").rename(tmp_path / "kept")
        (server.folder / "ca-private.pem").write_text("damaged")
        os.kill(server.pids()[0], signal.SIGKILL)
        wait_until(
            lambda: [each["worker"] for each in server.events("store.claimed")].count(1) == 4
        )
        assert "is damaged" in server.events("worker.ended")[1]["reason"]
        (tmp_path / "kept").replace(server.folder / "ca-private.pem")
        with server.lines():
            wait_until(lambda: len(server.events("store.released")) == 2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, None])
def test_systemd_a_terminal_and_the_end_of_input_see_one_server(tmp_path_factory, number):
    """The first two signal every process."""
    folder = tmp_path_factory.mktemp("n")
    (folder / "signal.py").write_text("raise SystemExit('imported from the current folder')")
    (folder / "Config.json").write_text(
        '{"UserConfig": {"Namespaces": [{"Queues": [{"Name": "q"}]}]}}'
    )
    line = ["serve", "--workers", "2", "--port", "0", "--until-eof", "--emulator", "Config.json"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(folder / "s"))
        systemd.settimeout(DEADLINE_S)
        systemd.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
        process = subprocess.Popen(
            [TRUNKLINE[0], "-P", *TRUNKLINE[1:], *line],
            cwd=folder,
            env=environment(NOTIFY_SOCKET=str(folder / "s"), EMULATOR_HTTP_PORT="0"),
            start_new_session=True,
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )
        try:
            notice, ((_, _, sender),), *_ = systemd.recvmsg(100, 100)
            assert (notice, int.from_bytes(sender[:4], "little")) == (b"READY=1", process.pid)
            if number:
                os.killpg(process.pid, number)
                process.wait(DEADLINE_S)
            printed, log = process.communicate(timeout=DEADLINE_S)  # so no child has the pipes
        finally:
            process.kill()
    assert process.returncode == 0 and printed.count("Trunkline is ready.") == 1
    assert log.count("server.stopped") == 1 and log.count("worker.started") == 2, log
    assert "Traceback" not in log and " error " not in log, log


@pytest.mark.cold_start
def test_a_worker_is_replaced_after_the_current_folder_has_gone(tmp_path, monkeypatch):
    (tmp_path / "release").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path / "release")
        server = Workers(tmp_path / "data", 2).start()
    try:
        (tmp_path / "release").rmdir()
        os.kill(victim := server.pids()[0], signal.SIGKILL)
        wait_until(lambda: victim not in server.pids() or server.events("worker.not_started"))
        assert not server.events("worker.not_started")
        with server.lines():
            pass
    finally:
        server.stop()
