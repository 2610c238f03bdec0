"""Who may use the controls, on which data, and with what arguments."""

import json
import subprocess
from dataclasses import replace

import pytest

from tests.support.server import TRUNKLINE, Server, environment, run_trunkline
from tests.support.waiting import DEADLINE_S, wait_until
from tests.testing.http import request
from trunkline.server.errors import UserError
from trunkline.server.folder import DataFolder
from trunkline.server.modes import Mode
from trunkline.servicebus.connection_string import ConnectionString
from trunkline.testing.sandbox import Sandbox

PATH = "/$trunkline/testing/"
CONTROLS = [
    ("GET", "clock"),
    ("POST", "advance?seconds=1"),
    ("POST", "reset"),
    ("GET", "faults"),
    ("POST", "faults?kind=server-busy"),
    ("DELETE", "faults"),
    ("POST", "take-down"),
    ("POST", "drop-connections"),
]


def test_a_normal_server_has_no_controls(server):
    for method, name in CONTROLS:
        assert request(server.connection_string, method, PATH + name)[0] in (400, 404, 405)


def test_they_need_manage_on_the_whole_namespace(trunkline):
    text = trunkline.connection_string
    managing = ConnectionString.parse(text)
    wanted = b'{"name": "app", "rights": ["Send", "Listen"]}'
    key = json.loads(request(text, "POST", "/$trunkline/key", wanted)[1])
    app = replace(managing, key_name="app", key=key["primary_key"])
    for token in ("", app.token("", 2**33), managing.token("q", 2**33)):
        for method, name in CONTROLS:
            assert request(text, method, PATH + name, token=token)[0] == 401
    assert [request(text, method, PATH + name)[0] for method, name in CONTROLS] == [200] * 8


def test_bad_arguments_are_named_and_change_nothing(trunkline):
    for target, body, cause in [
        ("advance", None, "Say how far"),
        ("advance", b'{"seconds": 5}', "in the query"),
        ("advance?hours=1", None, "no argument"),
        ("advance?seconds=1&seconds=2", None, "twice"),
        *[(f"advance?seconds={x}", None, "a number") for x in ("-1", "nan", "inf", "1e30", "x")],
        ("faults?kind=fire", None, "server-busy, lock-lost"),
        ("faults?kind=delay", None, "needs seconds"),
        ("faults?kind=server-busy&seconds=1", None, "has a count"),
        ("faults?kind=server-busy&count=0", None, "whole number"),
        ("faults?kind=server-busy&entity=typo", None, "could not be found"),
        ("faults?kind=server-busy&operation=eat", None, "send, schedule"),
        ("faults?kind=lock-lost&operation=send", None, "only to: complete"),
        ("take-down?store=4", None, "from 0 to 3"),
        ("take-down?store=0&entity=q", None, "not both"),
    ]:
        status, text = request(trunkline.connection_string, "POST", PATH + target, body)
        assert status in (400, 404) and cause in text, target
    assert trunkline.faults() == []
    clock = json.loads(request(trunkline.connection_string, "GET", PATH + "clock")[1])
    assert clock["ahead_seconds"] == 0


REAL, TESTING, EMULATOR = Mode(), Mode(is_testing=True), Mode.emulator()
BOTH = replace(EMULATOR, is_testing=True)


@pytest.mark.parametrize("made_by", [REAL, TESTING, EMULATOR, BOTH])
@pytest.mark.parametrize("opened_by", [REAL, TESTING, EMULATOR, BOTH])
def test_a_folder_opens_only_as_it_was_made(tmp_path, made_by, opened_by):
    with DataFolder(tmp_path / "data") as folder:
        made_by.claim(folder)
        (folder.path / "catalogue.db").touch()
        files = set(folder.path.iterdir())
        if opened_by is made_by:
            opened_by.claim(folder)
        else:
            with pytest.raises(UserError):
                opened_by.claim(folder)
        assert set(folder.path.iterdir()) == files


def test_a_database_is_refused(tmp_path):
    url = "postgresql://user:secret@127.0.0.1:1/bus"
    result = run_trunkline("serve", "--testing", "--port", 0, env={"TRUNKLINE_STORE": url})
    assert result.returncode == 1 and "could erase a --store" in result.stderr


def test_only_the_flag_names_a_folder_and_the_throwaway_goes_with_the_parent(tmp_path):
    config, scratch = tmp_path / "bus.toml", tmp_path / "scratch"
    config.write_text('[server]\ndata = "real"\npayloads = "bodies"\n')
    scratch.mkdir()
    with subprocess.Popen(
        [*TRUNKLINE, "serve", "--testing", "--until-eof", "--port", "0", "--config", config],
        env=environment(TRUNKLINE_DATA=str(tmp_path / "real"), TMPDIR=str(scratch)),
        stdin=subprocess.PIPE,
    ) as process:
        wait_until(lambda: list(scratch.glob("*/connection-string")))
        process.stdin.close()
        assert process.wait(DEADLINE_S) == 0
    assert sorted(tmp_path.rglob("*")) == [config, scratch]


def test_a_reset_makes_the_configured_entities_again(tmp_path):
    config = tmp_path / "bus.toml"
    config.write_text("[queues.orders]\n")
    with (
        Server(tmp_path / "data", "--testing", "--config", config) as server,
        Sandbox(server.connection_string, server.ca_file) as sandbox,
    ):
        admin = sandbox.admin()
        admin.create_queue("extra")
        assert request(server.connection_string, "POST", "/orders/messages", b"x")[0] == 201
        sandbox.reset()
        queues = admin.list_queues_runtime_properties()
        assert [(queue.name, queue.total_message_count) for queue in queues] == [("orders", 0)]
    assert " error " not in server.log()
