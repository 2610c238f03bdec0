"""`search --export` and `send --import`, and what else the commands share with the console."""

import json
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
import typer
from azure.servicebus import ServiceBusMessage
from azure.servicebus.amqp import AmqpAnnotatedMessage

from tests.cli.test_entities import run
from tests.gateway.http.operations.conftest import api, client
from tests.gateway.http.operations.traffic import send
from trunkline.amqp.message import Message
from trunkline.cli.commands import entity_options
from trunkline.server.errors import UserError
from trunkline.servicebus.annotations import BROKER_OWNED
from trunkline.servicebus.errors import BusError

__all__ = ["api", "client", "run"]


def as_sent(api, queue):
    """Each message in AMQP, without what its broker added."""
    for found in api.search(queue):
        request = {"entity": queue, "sequence_number": found["sequence_number"], "format": "amqp"}
        message = Message.decode(api.fetch("POST", "export", json.dumps(request).encode()))
        message.annotations = {
            k: v for k, v in message.annotations.items() if k not in BROKER_OWNED
        }
        yield message.encode()


def test_an_export_is_imported_byte_for_byte(run, api, client, name, tmp_path):
    source, target = (api.create(name + end, max_message_size_kb=4096) for end in "ab")
    typed = {"d": 10.0, "n": 5, "s": "5", "t": datetime.now(UTC), "u": uuid4()}
    large = b"\xff" * 1_100_000
    with client.get_queue_sender(source) as sender:
        for message in [
            ServiceBusMessage(
                "é\r\n", application_properties=typed, time_to_live=timedelta(days=2)
            ),
            ServiceBusMessage(large, application_properties=typed),
            AmqpAnnotatedMessage(value_body={"n": 1}),
            AmqpAnnotatedMessage(sequence_body=[[1, "a"], [2.0]]),
            AmqpAnnotatedMessage(data_body=[large, b"second"]),
            AmqpAnnotatedMessage(data_body=large, annotations={"x-list": [1]}),
        ]:
            sender.send_messages(message)
    exported = run(f"search {source} --export")
    file = tmp_path / "export.jsonl"
    file.write_bytes(b"\xef\xbb\xbf" + exported.replace("\n", "\r\n\r\n").encode())

    assert run(f"send {target} --import --file {file}") == f"Sent 6 messages to {target}.\n"
    assert list(as_sent(api, target)) == list(as_sent(api, source))
    is_whole = ["amqp_base64" in json.loads(line) for line in exported.splitlines()]
    assert is_whole == [False, False, True, True, True, True]


def test_a_file_with_a_mistake_sends_nothing(run, api, name, tmp_path):
    api.create(name)
    file = tmp_path / "export.jsonl"
    good = json.dumps({"body": "x" * 200_000})

    for bad, cause in (
        ('{"body": 7}', "Line 4: 'body'"),
        (good.replace("x", "xx"), "line 4 is larger"),
    ):
        file.write_text(f"{good}\n{good}\n\n{bad}")
        with pytest.raises(UserError, match=cause):
            run(f"send {name} --import --file {file}")
    with pytest.raises(UserError, match="no option may describe"):
        run(f"send {name} --import --file {file} --subject new")
    assert api.levels(name)["active"] == 0


def test_send_says_what_duplicate_detection_dropped(run, api, client, name, tmp_path):
    api.create(name, requires_duplicate_detection=True, enable_partitioning=True)
    send(client, name, "first", message_id="1")
    file = tmp_path / "export.jsonl"
    file.write_text("\n".join(json.dumps({"body": "", "message_id": each}) for each in "1232"))

    assert run(f"send {name} --import --file {file} --json")["duplicates"] == 2
    assert "Sent 0 messages" in run(f"send {name} again --message-id 3")
    assert api.levels(name)["active"] == 3


@pytest.mark.parametrize(
    "command", ["send {} x", "purge {} --yes", "peek {}", "queue delete {} -y"]
)
def test_a_name_is_not_read_as_a_url(run, api, name, command):
    api.create(name)
    api.send(name, "kept")

    for typed in f"{name}?v=2", f"eu:west/{name}", f"%74{name[1:]}":
        with pytest.raises(BusError, match="not a valid name"):
            run(command.format(typed))
    assert api.bodies(name) == ["kept"]


def test_an_option_that_would_be_dropped_is_refused(run, name):
    with pytest.raises(UserError, match="'a' twice"):
        run(f"send {name} x -p a=1 -p a:=2")
    with pytest.raises(BusError, match="not a valid name"):
        run(f"queue create {name} --forward-to eu:west/invoices")


def test_an_update_undoes_no_change_that_came_between(run, api, name, monkeypatch):
    api.create(name)
    others, compute = [{"max_delivery_count": 3}], entity_options.changed_description

    def overtaken(*arguments):
        if others:
            api.call("PATCH", "entity", entity=name, settings=others.pop())
        return compute(*arguments)

    monkeypatch.setattr(entity_options, "changed_description", overtaken)
    updated = run(f"queue update {name} --lock-duration 30s --json")

    assert (updated["lock_duration"], updated["max_delivery_count"]) == ("30s", 3)


def test_what_has_changed_since_the_question_is_not_deleted(run, api, name, monkeypatch):
    path = api.create(f"{api.create(name, 'topic')}/Subscriptions/s", "subscription")

    def remake():
        api.call("DELETE", "entity", entity=path)
        api.create(path, "subscription")

    for command, meanwhile in [
        (f"topic subscription delete {name} s", remake),
        (
            f"topic rule delete {name} s $Default",
            lambda: api.call("PUT", "rule", entity=path, name="$Default", sql="a = 1"),
        ),
    ]:
        monkeypatch.setattr(typer, "confirm", lambda *_, act=meanwhile, **__: act() or True)
        with pytest.raises(BusError, match="was changed meanwhile"):
            run(command)
    assert [rule["sql"] for rule in api.get("entity", entity=path)["rules"]] == ["a = 1"]


def test_a_loop_a_lost_target_and_the_default_rule_are_spoken_of(run, api, name):
    queue, topic = api.create(name), api.create(f"{name}-t", "topic")
    path = f"{topic}/Subscriptions/s"
    run(f"queue update {queue} --forward-to {topic}")

    said = run(f"topic subscription create {topic} s --forward-to {queue}")
    assert f"loop: {path} -> {queue} -> {topic} -> {path}." in said
    assert f"forwarded to it by {path} will be" in run(f"queue delete {queue} --yes")
    run(f"topic rule create {topic} s large --replace-default --sql", "total > 1")
    assert [rule["name"] for rule in api.get("entity", entity=path)["rules"]] == ["large"]
