"""The keys of one entity, and a key's limit of messages a second."""

import json
import urllib.error
import urllib.request
from datetime import UTC, datetime

import pytest
from azure.servicebus import ServiceBusClient, ServiceBusMessage
from azure.servicebus.exceptions import ServiceBusError, ServiceBusServerBusyError

from tests.amqp.peers import attach_frame
from tests.gateway.by_hand import message
from tests.gateway.http.operations.test_access import status_of
from tests.gateway.http.operations.test_metrics import scrape, total
from tests.gateway.wire import Client
from tests.support.operator import Operator
from trunkline.servicebus.connection_string import ConnectionString


def client_of(text, **options):
    return ServiceBusClient.from_connection_string(text, **{"retry_total": 0} | options)


def may_send(text, queue):
    with client_of(text.replace(f";EntityPath={queue[:17]}", "")) as client:
        try:
            client.get_queue_sender(queue).send_messages(ServiceBusMessage(""))
        except ServiceBusError:
            return False
    return True


@pytest.fixture
def key(server, api, name):
    """Runs a `key` command on a new queue, and returns what it prints."""
    api.create(name)

    def key(*arguments, **options):
        done = server.run("key", *arguments, "--entity", name, **options)
        return done.stdout.strip() or done.stderr.strip()

    return key


def test_it_is_made_rotated_and_revoked(server, api, name, key):
    first = key("create", "app", "--rights", "send")
    assert ConnectionString.parse(first).entity_path == name and key("show", "APP") == first
    assert may_send(first, name) and not may_send(first, api.create(f"{name}-other"))
    assert "already exists" in key("create", "App", "--rights", "listen")
    assert key("list").split() == ["app", "Send", "on", name]
    assert name in server.run("key", "list", "--all").stdout
    assert name not in server.run("key", "list").stdout

    second = key("rotate", "app")
    assert may_send(first, name) and may_send(second, name)
    third = key("rotate", "app", "--revoke")
    assert not may_send(second, name)
    with client_of(third) as client, client.get_queue_sender(name) as sender:
        sender.send_messages(ServiceBusMessage(""))
        assert key("delete", "app") == ""
        with pytest.raises(ServiceBusError):
            sender.send_messages(ServiceBusMessage(""))
    assert "has no key named 'app'" in key("delete", "app")


def test_what_cannot_have_a_key_is_refused(api, name):
    api.create(name, "topic")
    api.create(f"{name}/Subscriptions/s", "subscription")
    wanted = {"name": "app", "rights": ["Listen"]}
    for fields, status in [
        ({"entity": f"{name}/Subscriptions/s"}, 400),
        ({"entity": f"{name}-missing"}, 404),
        ({"entity": ""}, 400),  # an unset variable must not make a key of the whole namespace
        ({"entity": "/"}, 400),
        ({"entity": name, "primary_key": ""}, 400),
        ({"entity": name, "primary_key": "a b"}, 400),
        ({"entity": name, "rights": []}, 400),
        ({"entity": name, "messages_per_second": -1}, 400),
    ]:
        assert status_of(api, "POST", "key", wanted | fields) == status, fields


def test_it_can_keep_an_existing_secret(name, key):
    azure = "Endpoint=sb://x.servicebus.windows.net/;SharedAccessKeyName=app;SharedAccessKey=c2Vj="
    options = "--rights", "send", "--secret-stdin"
    assert "named exactly 'other'" in key("create", "other", *options, input=azure)
    assert may_send(key("create", "app", *options, input=f"\ufeff{azure}\r\nb2xk=\r\n"), name)
    (made,) = json.loads(key("list", "--show-secrets", "--json"))
    assert (made["primary_key"], made["secondary_key"]) == ("c2Vj=", "b2xk=")


def test_every_way_to_send_obeys_the_limit(server, api, name, key):
    text = key("create", "app", "--rights", "send", "--messages-per-second", "1")
    token = ConnectionString.parse(text).token(name, 2**32)
    with server.admin() as admin:  # which knows of no limit, and sends the key back without it
        admin.update_queue(admin.get_queue(name), max_delivery_count=2)
    with client_of(text) as client, client.get_queue_sender(name) as sender:
        sender.send_messages([ServiceBusMessage("")] * 500)  # a debt that outlasts the test
        with pytest.raises(ServiceBusServerBusyError, match="'app' is being throttled"):
            sender.send_messages(ServiceBusMessage(""))
        with pytest.raises(ServiceBusServerBusyError):
            sender.schedule_messages(ServiceBusMessage(""), datetime.now(UTC))
        assert status_of(Operator(server, token), "POST", "send", {"entity": name}) == 503
        request = urllib.request.Request(
            f"{server.url}/{name}/messages", b"", {"Authorization": token}
        )
        with pytest.raises(urllib.error.HTTPError, match="503") as refusal:
            urllib.request.urlopen(request, timeout=60)
        refusal.value.close()
        api.send(name)  # another key

        key("update", "app", "--messages-per-second", "0")
        sender.send_messages(ServiceBusMessage(""))
    assert api.levels(name)["active"] == 502


def test_a_link_whose_token_was_replaced_does_not_escape_the_limit(server, api, name, key):
    """The link lives on for a second, in case the right comes back."""
    app = ConnectionString.parse(
        key("create", "app", "--rights", "send", "--messages-per-second", "1")
    )
    with Client(server) as client:
        client.attach_node("$cbs")
        client.request("put-token", app.token(name, 2**32), name=name)
        assert client.reply()["status-code"] == 202
        client.send(attach_frame(2, False, name))
        client.until("attach")
        client.request("put-token", app.token(f"{name}/elsewhere", 2**32), name=name)
        assert client.reply()["status-code"] == 202
        for _ in range(50):
            client.transfer(2, message().encode())
        client.until("detach")
    assert api.levels(name)["active"] == 0


@pytest.mark.servers  # so that the SDK waits as it really does
def test_the_sdk_retries_until_every_message_is_in(api, name, key):
    text = key("create", "app", "--rights", "send", "--messages-per-second", "10")
    before = total(scrape(api), "refusals_total", reason="busy")
    with ServiceBusClient.from_connection_string(text) as client:
        sender = client.get_queue_sender(name)
        for start in range(0, 40, 20):
            sender.send_messages([ServiceBusMessage(str(n)) for n in range(start, start + 20)])
    assert api.bodies(name) == [str(n) for n in range(40)]
    assert total(scrape(api), "refusals_total", reason="busy") > before
