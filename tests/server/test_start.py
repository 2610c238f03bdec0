"""What a start loads, and what waits for its first use."""

import asyncio
import json
import socket
import ssl
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from azure.servicebus import ServiceBusMessage

from tests.support.server import Server
from tests.support.waiting import DEADLINE_S, eventually
from trunkline.gateway.certificates import CertificateAuthority
from trunkline.server import node as node_module
from trunkline.server.certificates import ensure_authority, require_names
from trunkline.server.config.settings import Settings
from trunkline.server.errors import UserError
from trunkline.server.node import run_node

# Each costs milliseconds and megabytes at every start. Import another where it is first used.
LIBRARIES = {"isodate", "msgspec", "trunkline", "typing_extensions", "uvloop", "zlib_ng"}
LATE = (
    *("trunkline.cli.app", "trunkline.cli.commands", "trunkline.gateway.http.web"),
    *("trunkline.gateway.certificates", "trunkline.relay", "trunkline.console", "trunkline.remote"),
    *("trunkline.cluster.node", "trunkline.storage.postgres", "trunkline.storage.backup"),
    *(
        "trunkline.federation",
        "trunkline.server.config.file",
        "trunkline.testing",
        "multiprocessing",
        "http.client",
        "email",
    ),
)
TELLING = """
import json, sys
before = set(sys.modules)
from trunkline.cli.main import main
try:
    main()
finally:
    print(json.dumps(sorted(set(sys.modules) - before)))
"""


@pytest.mark.cold_start
def test_a_start_and_the_first_message_load_only_what_they_need(tmp_path):
    def loaded():
        server.stop()
        modules = json.loads(server.log().splitlines()[-1])
        roots = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
        libraries = {name for name in roots if not name.startswith("_") and "cython" not in name}
        return libraries, [name for name in modules if name.startswith(LATE)]

    server = Server(tmp_path / "data")
    server.program = [sys.executable, "-c", TELLING]
    with server:
        assert loaded() == (LIBRARIES, [])
        with server.start().admin() as admin:  # by TLS, with the authority that a child has made
            admin.create_queue("q")
        assert {"aiohttp", "cryptography"} <= loaded()[0]
        last = server.log().splitlines()[-1]
        assert not any(name in last for name in ("resource_manager", "key_tokens", "templates"))
        with server.start().client() as client:
            with client.get_queue_sender("q") as sender:
                sender.send_messages(ServiceBusMessage("m"))
            with client.get_queue_receiver("q") as receiver:
                receiver.complete_message(*receiver.receive_messages(max_wait_time=DEADLINE_S))
        assert loaded() == (LIBRARIES, [])


async def test_amqp_is_served_while_http_loads_and_a_failed_load_is_tried_again(
    tmp_path, monkeypatch
):
    tries, go_on = [], threading.Event()

    def slow_import(name):
        tries.append(name)
        if len(tries) == 1:
            raise OSError("Too many open files")
        go_on.wait(DEADLINE_S)

    def health(scheme):
        context = ssl.create_default_context(cafile=node.ca_file)
        url = f"{scheme}://localhost:{node.ports[0]}/health"
        with urllib.request.urlopen(url, timeout=DEADLINE_S, context=context) as response:
            return response.status

    def amqp_header():
        with socket.create_connection(("127.0.0.1", node.ports[0]), DEADLINE_S) as connection:
            connection.sendall(b"AMQP\3\1\0\0")
            return connection.recv(4)

    monkeypatch.setattr(node_module, "import_module", slow_import)
    async with run_node(Settings(data=tmp_path, ports=(0,), stores=1)) as node:
        with pytest.raises(OSError):
            await asyncio.to_thread(health, "http")
        with ThreadPoolExecutor(4) as pool:
            waiting = [asyncio.wrap_future(pool.submit(health, s)) for s in ["http", "https"] * 2]
            await eventually(lambda: len(tries) == 2)
            assert await asyncio.to_thread(amqp_header) == b"AMQP"
            assert not any(each.done() for each in waiting)
            go_on.set()
            assert await asyncio.gather(*waiting) == [200] * 4 and len(tries) == 2


def test_the_record_of_names_never_outlives_its_authority(tmp_path):
    ensure_authority(tmp_path, ["old.test"])
    other = CertificateAuthority.create(["new.test"])
    (tmp_path / "ca-private.pem").write_bytes(other.private_pem)
    assert "old.test" not in require_names(tmp_path, ["new.test"])
    for name, content in ("ca.pem", b""), ("ca-names", b""), ("ca-names", b"\xff x"):
        (tmp_path / name).write_bytes(content)
        assert require_names(tmp_path, []) == other.names
        assert (tmp_path / "ca.pem").read_bytes() == other.public_pem
    (tmp_path / "ca-private.pem").write_bytes(other.private_pem[:99])
    with pytest.raises(UserError, match="is damaged"):
        ensure_authority(tmp_path, [])


@pytest.mark.cold_start
def test_stored_sql_rules_have_their_parser_before_a_message_needs_it(tmp_path):
    """By then no file descriptor may be left to load it with."""
    (tmp_path / "bus.toml").write_text(
        "[topics.t.subscriptions.s.rules.red]\nfilter = \"color = 'red'\""
    )
    Server(tmp_path / "data", "--config", tmp_path / "bus.toml").start().stop()
    server = Server(tmp_path / "data")
    server.program = [sys.executable, "-c", TELLING]
    server.start().stop()
    assert "lark" in json.loads(server.log().splitlines()[-1])
