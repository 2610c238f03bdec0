import json
import os
import pty
import resource
import signal
import socket
import ssl
import stat
import subprocess
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import pytest
import requests
from azure.servicebus import ServiceBusMessage

from tests.support.host import free_ports
from tests.support.server import TRUNKLINE, Server, environment, run_trunkline
from tests.support.waiting import DEADLINE_S, wait_until
from trunkline.gateway.certificates import CertificateAuthority
from trunkline.gateway.ports import addresses_for
from trunkline.servicebus.connection_string import ROOT_KEY_NAME

pytestmark = pytest.mark.cold_start

KEY = "a-key-that-the-operator-chose"


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def emulator_file(tmp_path):
    namespace = {"Name": "sbemulatorns", "Queues": [{"Name": "queue.1"}], "Topics": []}
    file = tmp_path / "Config.json"
    file.write_text(json.dumps({"UserConfig": {"Namespaces": [namespace]}}))
    return file


def refusal(*args, **env):
    """The one line that a failed command prints."""
    done = run_trunkline(*args, env={"EMULATOR_HTTP_PORT": "0", **env})
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    [line] = done.stderr.splitlines()
    return line


def status(server, key):
    token = replace(server.connection, key=key).token("", 4102444800)
    url = f"{server.url}/$Resources/Queues"
    return requests.get(url, headers={"Authorization": token}).status_code


def shakes_hands(server, name, ca_file=None):
    trust = ssl.create_default_context(cafile=ca_file or server.ca_file)
    with socket.create_connection(("127.0.0.1", server.port)) as plain:
        try:
            trust.wrap_socket(plain, server_hostname=name).close()
        except ssl.SSLCertVerificationError:
            return False
    return True


def test_a_new_namespace_is_private_and_keeps_its_key_out_of_the_log(data):
    data.mkdir(mode=0o755)
    with Server(data) as server:
        assert requests.get(f"{server.url}/health").json()["status"] == "healthy"
        assert server.run("connection-string").stdout.strip() == server.connection_string
        shared = {
            path.name
            for path in [data, *data.rglob("*")]
            if stat.S_IMODE(path.stat().st_mode) & 0o77
        }
        assert shared == {"ca.pem"}
        before = server.connection_string, Path(server.ca_file).read_bytes()
        server.kill()
        server.start()
        assert (server.connection_string, Path(server.ca_file).read_bytes()) == before
    assert "Trunkline is ready" in server.log()
    assert server.key not in server.log()


def test_a_terminal_is_shown_the_key_and_ctrl_c_stops_cleanly(data):
    screen, terminal = pty.openpty()
    command = [*TRUNKLINE, "serve", "--data", data, "--port", "0"]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment()) as process:
        os.close(terminal)
        try:
            shown = b""
            while b"Ctrl-C" not in shown:
                shown += os.read(screen, 4096)
            process.send_signal(signal.SIGINT)
            assert process.wait(DEADLINE_S) == 0
        finally:
            process.kill()
            os.close(screen)
    assert (data / "connection-string").read_bytes().strip() in shown


def test_sigterm_stops_cleanly_with_clients_connected(data):
    with Server(data, "--log-format", "json") as server:
        with server.admin() as admin:
            admin.create_queue("q")
        with (
            server.client() as client,
            client.get_queue_sender("q") as sender,
            socket.create_connection(("127.0.0.1", server.port)),
            socket.create_connection(("127.0.0.1", server.port)) as waiting,
        ):
            sender.send_messages(ServiceBusMessage("kept"))
            waiting.sendall(b"GET /health HTTP/1.1\r\n")
            assert server.stop() == 0
        events = [json.loads(line) for line in server.log().splitlines()]
        assert {event["level"] for event in events} == {"info"}
        assert events[-1]["event"] == "server.stopped"
        with server.start().client() as client:
            assert [str(each) for each in client.get_queue_receiver("q").peek_messages(9)] == [
                "kept"
            ]


def test_systemd_is_told_when_the_server_is_ready(data, tmp_path_factory):
    address = str(tmp_path_factory.mktemp("n") / "s")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address)
        systemd.settimeout(DEADLINE_S)
        with Server(data, env={"NOTIFY_SOCKET": address}):
            assert systemd.recv(100) == b"READY=1"


def test_a_folder_or_a_port_in_use_gets_one_line(server, data):
    line = refusal("serve", "--data", server.folder, "--port", 0)
    assert f"Another server (process {server.pid})" in line
    assert f"Port {server.port} is in use" in refusal(
        "serve", "--data", data, "--port", server.port
    )
    assert requests.get(f"{server.url}/health").ok


def test_a_shared_folder_of_other_files_is_left_alone(data):
    data.mkdir()
    data.chmod(0o755)
    (data / "notes.txt").touch()
    assert "a folder of its own" in refusal("serve", "--data", data, "--port", 0)
    assert [path.name for path in data.iterdir()] == ["notes.txt"]
    assert stat.S_IMODE(data.stat().st_mode) == 0o755


def test_only_host_opens_more_than_loopback():
    assert addresses_for(None) == addresses_for("localhost") == ["127.0.0.1", "::1"]
    assert addresses_for("0.0.0.0") == ["0.0.0.0", "::1"]
    assert addresses_for("::") == ["0.0.0.0", "::"]
    assert addresses_for("192.0.2.1") == ["192.0.2.1", "127.0.0.1", "::1"]


def test_a_given_key_counts_once(data):
    with Server(data, env={"TRUNKLINE_KEY": KEY}) as server:
        assert server.key == KEY
        assert server.run("key", "rotate", ROOT_KEY_NAME, "--revoke").returncode == 0
        assert status(server.restart(), KEY) == 401
        server.env["TRUNKLINE_KEY"] = f"another-{KEY}"
        assert status(server.restart(), f"another-{KEY}") == 200
        server.env["TRUNKLINE_KEY"] = KEY  # as when a deployment is rolled back
        assert status(server.restart(), KEY) == 401
    assert KEY not in server.log()


@pytest.mark.parametrize(("key", "said"), [("SAS_KEY_VALUE", "--emulator"), ("s3cret", "16 to")])
def test_a_known_or_short_key_is_refused(data, key, said):
    line = refusal("serve", "--data", data, "--port", 0, TRUNKLINE_KEY=key)
    assert said in line
    assert key not in line


def test_the_shape_of_a_namespace_is_fixed_at_creation(data):
    with Server(data, "--stores", 2, "--partitions", 3) as server:
        with server.admin() as admin:
            admin.create_queue("q")
        with server.client() as client, client.get_queue_sender("q") as sender:
            for number in range(30):
                sender.send_messages(ServiceBusMessage("x", partition_key=str(number)))
            peeked = client.get_queue_receiver("q").peek_messages(30)
        assert len({each.sequence_number >> 48 for each in peeked}) == 3
    assert "with --stores 2" in refusal("serve", "--data", data, "--port", 0, "--stores", 4)


def test_a_new_name_needs_new_certificates(data):
    with Server(data, "--hostname", "Old.example.com") as server:
        assert shakes_hands(server, "old.example.com")
        server.stop()
        line = refusal("serve", "--data", data, "--port", 0, "--hostname", "new.example.com")
        assert "reissue-certificates --hostname old.example.com --hostname new.example.com" in line
        server.start()
        assert server.run("reissue-certificates", "--hostname", "new.example.com").returncode == 0
        wait_until(lambda: shakes_hands(server, "new.example.com"))
        assert shakes_hands(server, "localhost")
        assert not shakes_hands(server, "old.example.com")


def test_settings_come_from_a_file_and_flags_win(data, tmp_path):
    public = CertificateAuthority.create(["own.example.com"])
    (tmp_path / "own.pem").write_bytes(public.issue())
    (tmp_path / "public.pem").write_bytes(public.public_pem)
    config = tmp_path / "trunkline.toml"
    config.write_text("""
        [server]
        data = "elsewhere"
        tls_cert = "own.pem"
        log_format = "json"
        [queues.orders]
    """)
    with Server(data, "--config", config) as server:
        assert shakes_hands(server, "own.example.com", tmp_path / "public.pem")
        assert requests.get(f"{server.url}/orders", headers={"Authorization": server.token()}).ok
    assert "server.ready" in [json.loads(line)["event"] for line in server.log().splitlines()[:3]]
    assert not (tmp_path / "elsewhere").exists()
    assert "not a PEM certificate" in refusal(
        "serve", "--data", data, "--port", 0, "--tls-cert", tmp_path / "public.pem"
    )


def test_the_emulator_forgets_and_stays_away_from_real_data(tmp_path, emulator_file):
    scratch, real = tmp_path / "scratch", tmp_path / "real"
    scratch.mkdir()
    env = environment(TMPDIR=str(scratch), TRUNKLINE_DATA=str(real), EMULATOR_HTTP_PORT="0")
    command = [*TRUNKLINE, "serve", "--emulator", emulator_file, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            ready = "Emulator Service is Successfully Up!\n"
            shown = "".join(takewhile(lambda line: line != ready, process.stdout))
            assert process.poll() is None
            assert "SharedAccessKey=SAS_KEY_VALUE;" in shown
            assert any(scratch.iterdir())
        finally:
            process.terminate()
    assert not any(scratch.iterdir())
    assert not real.exists()


def test_the_emulator_serves_its_file_and_a_second_port(data, emulator_file):
    [http_port] = free_ports(1)
    env = {"EMULATOR_HTTP_PORT": str(http_port)}
    with Server(data, "--emulator", emulator_file, env=env) as server:
        assert server.key == "SAS_KEY_VALUE"
        assert requests.get(f"http://localhost:{http_port}/health").ok
        with server.client() as client:
            client.get_queue_sender("queue.1").send_messages(ServiceBusMessage("x"))
    assert "belongs to the emulator" in refusal("serve", "--data", data, "--port", 0)


def test_the_emulators_key_never_opens_real_data(data, emulator_file):
    with Server(data) as server:
        assert status(server, "SAS_KEY_VALUE") == 401
    line = refusal("serve", "--data", data, "--port", 0, "--emulator", emulator_file)
    assert "must not open" in line


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux shows another's limits")
def test_the_limit_on_open_files_is_raised(data):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(1024, hard), hard))
    try:
        with Server(data) as server:
            assert resource.prlimit(server.pid, resource.RLIMIT_NOFILE)[0] >= min(10_000, hard)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
