"""A user's tests, for an install that has only `trunkline[client]` and pytest.

test_versions.py runs them on the lowest and the newest versions, and the release workflow on each
wheel. They are copied out of the repository first, so they import nothing from it.
"""

import asyncio
import importlib
import json
import os
import pkgutil
import subprocess
import sys
from datetime import timedelta

from azure.servicebus import ServiceBusMessage, aio
from azure.servicebus.management import SqlRuleFilter

import trunkline as package
from trunkline.client import MergedReceiver, Outbox


def command(trunkline, *arguments, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "trunkline", *map(str, arguments)],
        env=os.environ | {"TRUNKLINE_CONNECTION_STRING": trunkline.connection_string},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def test_every_module_loads():
    """But for those whose extra is not installed."""
    extras = ("aio_pika", "aiokafka", "asyncpg", "azure", "psycopg")
    for module in pkgutil.walk_packages(package.__path__, "trunkline."):
        try:
            if module.name != "trunkline.__main__":
                importlib.import_module(module.name)
        except ImportError as error:
            assert (error.name or "").partition(".")[0] in extras, f"{module.name}: {error}"


def test_the_sdk_and_the_clock(trunkline):
    admin, client = trunkline.admin(), trunkline.client()
    admin.create_topic("prices")
    admin.create_subscription("prices", "red")
    admin.delete_rule("prices", "red", "$Default")
    admin.create_rule("prices", "red", "colour", filter=SqlRuleFilter("colour = 'red'"))

    messages = [ServiceBusMessage(c, application_properties={"colour": c}) for c in ("blue", "red")]
    later = trunkline.now() + timedelta(hours=1)
    client.get_topic_sender("prices").schedule_messages(messages, later)
    trunkline.advance(hours=1)

    receiver = client.get_subscription_receiver("prices", "red", max_wait_time=60)
    message = next(receiver)
    assert str(message) == "red"
    receiver.complete_message(message)
    assert receiver.peek_messages() == []


def test_the_client_library(trunkline, tmp_path):
    trunkline.admin().create_queue("orders")
    client = trunkline.client()
    source = client.get_queue_receiver("orders", max_wait_time=60)
    with (
        Outbox(client.get_queue_sender("orders"), tmp_path / "outbox.db") as outbox,
        MergedReceiver([source], seen=tmp_path / "seen.db") as receiver,
    ):
        for body in ("first", "first", "second"):
            outbox.send_messages(ServiceBusMessage(body, message_id=body))
        for body in ("first", "second"):
            message = next(receiver)
            assert str(message) == body
            receiver.complete_message(message)


def test_the_client_library_under_asyncio(trunkline):
    from trunkline.client.aio import PassiveSender

    async def send():
        async with (
            aio.ServiceBusClient.from_connection_string(trunkline.connection_string) as client,
            PassiveSender([client.get_queue_sender("orders")], failover_after=60) as sender,
        ):
            await sender.send_messages(ServiceBusMessage("hello"))

    trunkline.admin().create_queue("orders")
    asyncio.run(send())
    assert str(trunkline.client().get_queue_receiver("orders").peek_messages()[0]) == "hello"


def test_the_commands(trunkline, tmp_path):
    namespace = {"Queues": [{"Name": "orders", "Properties": {"LockDuration": "PT45S"}}]}
    file = tmp_path / "Config.json"
    file.write_text("// A comment\n" + json.dumps({"UserConfig": {"Namespaces": [namespace]}}))

    assert "serve" in command(trunkline, "--help")
    command(trunkline, "apply", file, "--yes")
    assert "45s" in command(trunkline, "export", "--format", "toml")
    command(trunkline, "send", "orders", "hello")
    assert "orders" in command(trunkline, "queue", "list")
    assert "hello" in command(trunkline, "receive", "orders")
    mistake = command(trunkline, "queue", "list", "SharedAccessKey=secret", status=2)
    assert "SharedAccessKey" in mistake and "secret" not in mistake
