"""These run in the test's process, against the shared server, because they are many."""

import json
from datetime import timedelta

import pytest
from azure.servicebus import ServiceBusMessage
from typer.testing import CliRunner

from trunkline.cli.main import build_app
from trunkline.server.errors import UserError
from trunkline.servicebus.errors import BusError


@pytest.fixture
def run(server):
    def invoke(line, *more, answer=None):
        arguments = [*line.split(), *more, "--data", str(server.folder)]
        result = CliRunner().invoke(
            build_app(arguments[0]), arguments, answer, catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return invoke


@pytest.fixture
def sdk(server):
    with server.admin() as admin:
        yield admin


def test_a_queue_from_creation_to_update(run, sdk, name):
    run(f"queue create {name} --lock-duration 1m30s --requires-session --enable-partitioning")
    run(f"queue update {name} --max-delivery-count 3 --default-message-time-to-live 2h")
    queue = sdk.get_queue(name)
    assert (queue.lock_duration, queue.requires_session) == (timedelta(seconds=90), True)
    assert (queue.max_delivery_count, queue.default_message_time_to_live) == (3, timedelta(hours=2))
    assert queue.max_size_in_megabytes == 16 * 1024

    run(f"queue update {name} --max-delivery-count", "")
    shown = run(f"queue show {name} --json")
    assert (shown["max_delivery_count"], shown["lock_duration"]) == (10, "1m30s")
    assert shown in run("queue list --json")
    assert [name, "Active", "0"] in [row.split()[:3] for row in run("queue list").splitlines()]


def test_bad_settings_are_named(run, name):
    with pytest.raises(UserError, match="--lock-duration: expected a duration"):
        run(f"queue create {name} --lock-duration soon")
    run(f"queue create {name}")
    with pytest.raises(UserError, match="at least one setting"):
        run(f"queue update {name}")
    with pytest.raises(BusError, match="To change --requires-session,"):
        run(f"queue update {name} --requires-session")
    with pytest.raises(BusError, match=r"^--max-delivery-count must be from 1 to 2147483647\.$"):
        run(f"queue update {name} --max-delivery-count 0")
    with pytest.raises(BusError, match=f"^The queue '{name}' already exists"):
        run(f"queue create {name}")


def test_delete_says_what_it_destroys_and_asks(server, run, name):
    run(f"topic create {name}")
    run(f"topic subscription create {name} all")
    run(f"topic subscription create {name} some --match subject=yes")
    with server.client() as client:
        messages = [ServiceBusMessage("", subject=subject) for subject in ("yes", "no")]
        client.get_topic_sender(name).send_messages(messages)
    for answer in "n\n", "\n", "":
        with pytest.raises(UserError, match="Nothing was deleted"):
            run(f"topic delete {name}", answer=answer)
    with pytest.raises(UserError, match="is a topic, not a queue"):
        run(f"queue delete {name} --yes")
    assert [each["active"] for each in run(f"topic subscription list {name} --json")] == [2, 1]
    assert "with 2 subscriptions and 3 messages?" in run(f"topic delete {name}", answer="y\n")
    with pytest.raises(BusError, match="could not be found"):
        run(f"topic show {name}")


def test_subscriptions_and_rules(run, sdk, name):
    run(f"topic create {name}")
    run(f"topic subscription create {name} s")
    run(f"topic subscription update {name} s --status disabled")
    assert run(f"topic subscription show {name} s --json")["status"] == "Disabled"
    assert "matches every message" in run(f"topic rule create {name} s big --sql", "total > 100")
    run(f"topic rule update {name} s big --action", "SET big = 1")
    rule = sdk.get_rule(name, "s", "big")
    assert (rule.filter.sql_expression, rule.action.sql_expression) == (
        "total > 100",
        "SET big = 1",
    )

    run(f"topic rule update {name} s big --match Correlation-Id=c --property n:=0")
    assert sdk.get_rule(name, "s", "big").filter.properties == {"n": 0}
    run(f"topic rule delete {name} s $Default --yes")
    assert run(f"topic rule list {name} s --json") == [
        {
            "name": "big",
            "filter": {"correlation_id": "c", "properties": {"n": 0}},
            "action": "SET big = 1",
        }
    ]
    assert "will get no messages" in run(f"topic rule delete {name} s big", answer="y\n")
    run(f"topic subscription delete {name} s --yes")
    assert list(sdk.list_subscriptions(name)) == []


def test_stored_text_stays_text(run, sdk, name):
    sdk.create_queue(name, user_metadata="[red]a\x9b2J\u202e\nb")
    assert "[red]a\\x9b2J\\u202e\\nb" in run(f"queue show {name}")
