"""The audit trail as an operator reads it, whichever way a change came."""

import http.client
import json
import re
from contextlib import closing

import pytest
from azure.servicebus import ServiceBusClient, ServiceBusMessage
from azure.servicebus.exceptions import ServiceBusError

from tests.gateway.http.operations.test_access import signed_in, status_of
from tests.gateway.http.operations.traffic import kill
from tests.support.operator import Operator
from tests.support.server import Server
from tests.support.waiting import wait_until
from trunkline.servicebus.connection_string import ConnectionString

ROOT = "key:RootManageSharedAccessKey"


def trail(api, entity, **fields):
    return [each for leg in api.legs("audit", entity, **fields) for each in leg["records"]]


def test_every_protocol_names_its_actor(server, api, name):
    with server.admin() as admin:
        admin.create_topic(name)
    api.create(f"{name}/Subscriptions/s", "subscription")
    key = api.post("key", entity=name, name="owner", rights=["Manage"])["primary_key"]
    console = signed_in(server, name="owner", secret=key)
    console.call("DELETE", "rule", entity=f"{name}/Subscriptions/s", name="$Default")
    found = trail(api, name, limit=1)
    assert [(each["action"], each["who"], each["protocol"]) for each in found] == [
        ("topic.created", ROOT, "atom"),
        ("subscription.created", ROOT, "http"),
        ("key.created", ROOT, "http"),
        ("rule.deleted", "entity key:owner", "console"),
    ]
    assert {each["address"] for each in found} <= {"127.0.0.1", "::1"}
    assert trail(api, name, newest_first=True, limit=3) == found[::-1]
    assert trail(api, name, who="OWNER") == trail(api, name, action="rule") == found[3:]
    assert trail(api, name[:-1]) == trail(api, name, until_ms=1) == []
    assert status_of(console, "POST", "audit", {"entity": name}) == 403


def test_a_request_that_began_before_a_revocation_changes_nothing_after_it(server, api, name):
    key = api.post("key", name=name, rights=["Manage"])["primary_key"]
    token = ConnectionString("localhost", key_name=name, key=key).token("", 2**32)
    body = b"""<entry xmlns="http://www.w3.org/2005/Atom"><content type="application/xml">
        <QueueDescription xmlns="http://schemas.microsoft.com/netservices/2010/10/servicebus/connect"/>
        </content></entry>"""
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as slow:
        headers = {"Authorization": token, "Content-Length": str(len(body))}
        slow.request("PUT", f"/{name}?api-version=2021-05", body[:1], headers)
        api.post("keys")  # by when the head has been read
        api.post("key/delete", name=name)
        slow.send(body[1:])
        assert slow.getresponse().status == 401
    assert trail(api, name) == []


def test_fetching_secrets_is_recorded(api, name):
    api.create(name)
    api.post("key", entity=name, name="app", rights=["Send"])
    api.post("keys", entity=name)
    api.post("keys", entity=name, secrets=True)
    (shown,) = trail(api, name, action="key.shown")
    assert (shown["who"], shown["key"]) == (ROOT, "app")


def test_operations_say_what_was_asked_and_done_but_nothing_of_a_body(server, api, client, name):
    api.create(name)
    for _ in range(3):
        api.send(name, "card 4111")
    kill(client, name, 1)
    edit = {"body": "card 4222", "properties": {"pin": "4333"}}
    api.post("redrive", entity=name, sequence_numbers=[1], edit=edit)
    assert status_of(api, "POST", "unlock", {"entity": name, "sequence_number": 2}) == 404
    assert server.run("purge", name, "--text", "4111", "--yes").returncode == 0

    printed = server.run("audit", "--since", "1h", "--entity", name, "--json").stdout
    found = [json.loads(line) for line in printed.splitlines()][1:]
    asked = {"states": ["dead-lettered"], "sequence_numbers": [1], "edits": ["body", "properties"]}
    assert [(each["action"], each.get("asked") or each["outcome"]) for each in found] == [
        ("redrive.begun", asked),
        ("redrive.done", {"count": 1, "left": {}}),
        ("unlock.begun", {"sequence_number": 2}),
        ("unlock.failed", {"error": "No locked message has the number 2."}),
        ("purge.begun", {"states": ["active"], "text_length": 4}),
        ("purge.done", {"count": 2, "left": {}}),
    ]
    assert "card" not in server.log()
    table = server.run("audit", "--entity", name, "--action", "purge.done").stdout
    assert re.search(rf"Z  {ROOT}  \S+  +http  purge.done  {name}  count: 2\n", table)
    assert "earlier than" in server.run("audit", "--since", "1h", "--until", "2h").stderr


def test_the_log_has_records_and_refusals_but_no_secret(tmp_path):
    config = tmp_path / "bus.toml"
    config.write_text("[server.audit]\nkeep_days = 7\nsize_mb = 1\n[queues.q]\n")

    def events(name):
        lines = [line for line in server.log().splitlines() if line.startswith("{")]
        return [each for each in map(json.loads, lines) if each["event"] == name]

    with Server(tmp_path / "data", "--log-format", "json", "--config", config) as server:
        listening = server.run("key", "create", "app", "--rights", "listen").stdout.strip()
        app = ConnectionString.parse(listening)
        for text in (
            listening,
            listening.replace(app.key, "wrong-secret"),
            listening.replace("=app;", "=secret-as-name;"),
        ):
            with (
                ServiceBusClient.from_connection_string(text, retry_total=0) as client,
                pytest.raises(ServiceBusError),
            ):
                client.get_queue_sender("q").send_messages(ServiceBusMessage(""))
        lacking = Operator(server, app.token("", 2**32))
        for n in range(50):
            assert status_of(lacking, "POST", "send", {"entity": f"q{n}"}) == 403
        wait_until(lambda: len(events("access.right_refused")) >= 18)

    assert [(each["action"], each["protocol"]) for each in events("audit.recorded")] == [
        ("key.created", "start"),
        ("queue.created", "config"),
        ("key.created", "http"),
    ]
    assert events("audit.recorded")[2]["after"]["rights"] == ["Listen"]
    sign_ins, rights = events("access.sign_in_refused"), events("access.right_refused")
    assert [(each["who"], each["reason"][:16]) for each in sign_ins] == [
        ("key:app", "InvalidSignature"),
        (None, "InvalidSignature"),
    ]
    assert {(each["who"], "'Send' claim" in each["reason"]) for each in rights} == {
        ("key:app", True)
    }
    assert "Resource: 'q'" in rights[0]["reason"] and all(each["peer"] for each in rights)
    assert len(rights) <= 40  # from 127.0.0.1 and from ::1
    assert not [each for each in (app.key, "wrong-secret", "secret-as") if each in server.log()]
