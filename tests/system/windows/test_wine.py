"""Trunkline as a Windows program. `inside.py` has the tests that themselves run under Wine."""

import compileall
import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.wine import Wine, WineProcess

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]

PROJECT = Path(__file__).parents[3]
DATA = "Zoë's 数据"  # with a space, a quote, and letters that Windows' code page lacks
SERVE = ["serve", "--port", 5672]


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    """pip builds and installs the package there, with no compiler.

    Its modules are put in afterwards, since Wine would take minutes to copy so many files.
    """
    folder = tmp_path_factory.mktemp("wine")
    (folder / "clone/src/trunkline").mkdir(parents=True)
    for name in "setup.py", "pyproject.toml", "README.md", "src/trunkline/__init__.py":
        shutil.copy(PROJECT / name, folder / "clone" / name)
    with Wine(folder) as wine:
        offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
        wine.python("-m", "pip", "install", *offline, "--no-compile", "--target=site", r".\clone")
        shutil.copytree(PROJECT / "src/trunkline", folder / "site/trunkline", dirs_exist_ok=True)
        compileall.compile_dir(folder / "site", quiet=1)
        yield wine


@pytest.fixture(scope="module")
def server(wine):
    with WineProcess(wine, "server", SERVE, "Ctrl-C stops", TRUNKLINE_DATA=DATA) as running:
        yield running


@pytest.fixture
def run(wine, server):
    return lambda *args, **more: wine.python("-m", "trunkline", *args, TRUNKLINE_DATA=DATA, **more)


def is_closed_to_others(path):
    """Wine keeps an access list as a mode, with the administrators as its group."""
    return not path.stat().st_mode & 0o007


def test_a_server_keeps_its_folder_and_its_messages_through_a_kill_and_a_stop(wine, server, run):
    assert is_closed_to_others(wine.folder / DATA)
    assert re.search(r"Another server \(process \d+\) is using .*数据", run(*SERVE, status=1))
    assert "Port 5672 is in use" in run(*SERVE, "--data", "other", status=1)
    run("queue", "create", "orders")
    run("send", "orders", "*")  # which is no pattern for files
    run("send", "orders", "--lines", stdin="é\r\n数\r\n".encode())

    server.kill()
    assert re.search("Cannot reach.*refused", run("peek", "orders", status=1))
    server.start()
    assert run("receive", "orders", "--count", 3, "--body") == "*\né\n数\n"

    assert server.stop(signal.SIGINT) == 0
    assert "server.stopped" in server.log() and "Traceback" not in server.log()
    assert not list((wine.folder / DATA).glob("*-wal"))
    server.start()


def test_a_backup_of_a_running_server_is_private_and_restores(wine, run):
    (wine.folder / "large").write_bytes(bytes(range(256)) * 8192)
    run("queue", "create", "scans", "--max-message-size-in-kilobytes", 4096)
    run("send", "scans", "--file", "large")
    run("backup", "monday")
    assert is_closed_to_others(wine.folder / "monday")
    run("restore", "monday", "--data", "restored")
    assert "No damage" in run("check", "--data", "restored")
    run("receive", "scans", "--file", "large again")
    assert (wine.folder / "large again").read_bytes() == (wine.folder / "large").read_bytes()

    (wine.folder / "cut").write_bytes((wine.folder / "monday").read_bytes()[:-100])
    assert re.match("trunkline: cut ", run("restore", "cut", "--data", "failed", status=1))
    assert not (wine.folder / "failed").exists()


def test_help_loads_every_command_and_what_windows_lacks_is_refused(run):
    assert "federate" in run("--help")
    assert "--workers is for Linux and macOS: " in run("serve", "--workers", 2, status=1)
    store = ["--store", "postgresql://localhost/bus"]
    assert "--store is for Linux and macOS: " in run("serve", *store, status=1)


def test_federation_moves_a_message_and_stops_cleanly(wine, run):
    for queue in "here", "there":
        run("queue", "create", queue)
    run("send", "here", "moved")
    (wine.folder / "tasks.toml").write_text(
        '[endpoints]\nbus = { connection_string = "${BUS}" }\n'
        '[tasks.move]\nfrom = "bus/here"\nto = "bus/there"\n'
    )
    connection = (wine.folder / DATA / "connection-string").read_text().strip()
    args = ["federate", "tasks.toml", "--metrics", 0]
    with WineProcess(wine, "runner", args, "metrics.served", BUS=connection) as runner:
        assert run("receive", "there", "--body", "--wait", "60s").strip() == "moved"
        assert runner.stop(signal.SIGINT) == 0


def test_the_relay_carries_a_connection_and_stops_cleanly(wine, run):
    run("relay", "create", "door")
    expose, connect = ["relay", "expose", "door", 5672], ["relay", "connect", "door", 7000]
    ask = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:7000/health').status)"
    with (
        WineProcess(wine, "expose", expose, "Exposing", TRUNKLINE_DATA=DATA) as exposing,
        WineProcess(wine, "connect", connect, "door is at", TRUNKLINE_DATA=DATA) as connecting,
    ):
        assert wine.python("-c", ask).strip() == "200"
        assert [each.stop(signal.SIGINT) for each in (connecting, exposing)] == [0, 0]


def test_the_fixture_the_client_library_and_the_calls_to_windows(wine):
    shutil.copy(Path(__file__).with_name("inside.py"), wine.folder)
    print(wine.python("-m", "pytest", "inside.py", "--basetemp=inside", "--tb=short"))
    [log] = (wine.folder / "inside").glob("trunkline0/server-*.log")
    assert "server.stopped" in log.read_text() and "Traceback" not in log.read_text()
