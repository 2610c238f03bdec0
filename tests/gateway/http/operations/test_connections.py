"""Who is connected, and who holds a lock or a session."""

import json
import time
import urllib.request

import azure.servicebus
import pytest
from azure.servicebus import TransportType

from tests.gateway.http.operations.test_access import signed_in, status_of
from tests.support.waiting import wait_until
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.endpoint import Endpoint

ROOT = "key:RootManageSharedAccessKey"


def connections(api, text, **fields):
    cursor, found = None, []
    while True:
        page = api.post("connections", text=text, cursor=cursor, **fields)
        found += page["connections"]
        if (cursor := page["cursor"]) is None:
            return found


def holders(api, entity):
    return {each["body"]: each["holder"] for each in api.search(entity, locked=True)}


def receive(receiver, count=1):
    received = []
    while len(received) < count:
        received += receiver.receive_messages(count - len(received), max_wait_time=30)
    return received


def test_a_connection_shows_its_client_and_what_it_holds(server, api, client, name):
    api.create(name)
    for n in range(3):
        api.send(name, f"m{n}")
    with (
        client.get_queue_receiver(name, client_identifier="billing\x1b-7") as receiver,
        server.client(
            transport_type=TransportType.AmqpOverWebsocket,
            custom_endpoint_address=f"sb://localhost:{server.port}",
        ) as other,
        other.get_queue_sender(name, client_identifier="shop"),
    ):
        first, _ = receive(receiver, 2)
        receiver.complete_message(first)
        listed = json.loads(server.run("connection", "list", "--text", name, "--json").stdout)
        assert [each["id"] for each in connections(api, name, limit=1)] == [c["id"] for c in listed]
        found, sending = sorted(listed, key=lambda each: each["client_id"])
        assert (sending["protocol"][:2], sending["links"][0]["role"]) == ("ws", "sender")
        assert found["address"] in ("127.0.0.1", "::1") and 0 <= found["age_s"] < 240
        assert (found["who"], found["protocol"], found["unsettled"]) == (ROOT, "amqp", 1)
        assert found["sdk"] == f"azsdk-python-servicebus {azure.servicebus.__version__}"
        link = found["links"][0]
        assert (link["entity"], link["role"], link["sequence_numbers"]) == (name, "receiver", [2])
        assert holders(api, name)["m1"]["connection"] == found["id"]

        for command in (["connection", "show", found["id"]], ["search", name, "--locked"]):
            printed = server.run(*command).stdout
            assert "billing\\x1b-7" in printed and found["id"] in printed and "m2" not in printed
        assert "1 message" in server.run("connection", "list", "--text", "BILLING").stdout


async def test_credit_and_the_identifier_that_java_gives_a_link(server, api, name):
    api.create(name)
    endpoint = Endpoint.from_connection_string(server.connection_string)
    async with await RemoteConnection.open(endpoint) as bus:
        receiver = await bus.receiver(
            name, 7, properties={"com.microsoft:receiver-name": "from-java"}
        )
        assert await receiver.receive(1, 0.01) == []
        wait_until(lambda: connections(api, name)[0]["credit"])
        (found,) = connections(api, name)
        assert found["client_id"] == found["links"][0]["client_id"] == "from-java"
        assert found["credit"] == found["links"][0]["credit"] == 7


def test_each_way_to_lock_a_message_names_its_holder(server, api, client, name):
    api.create(name, enable_partitioning=True)
    for body in ("deferred", "left", "http", "free"):
        api.send(name, body, partition_key="one")
    with client.get_queue_receiver(name, client_identifier="stays") as staying:
        (first,) = receive(staying)
        staying.defer_message(first)
        staying.receive_deferred_messages(first.sequence_number)
        with client.get_queue_receiver(name, client_identifier="leaves") as leaving:
            receive(leaving)
        headers = {"Authorization": server.token(), "User-Agent": "script/1"}
        url = f"{server.url}/{name}/messages/head"
        urllib.request.urlopen(urllib.request.Request(url, b"", headers), timeout=60).close()

        wait_until(lambda: not holders(api, name)["left"]["connected"])
        assert {
            body: (each["who"], each.get("client_id") or each["sdk"], each.get("connected"))
            for body, each in holders(api, name).items()
        } == {
            "deferred": (ROOT, "stays", True),
            "left": (ROOT, "leaves", False),
            "http": (ROOT, "script/1", None),
        }
    assert api.bodies(name, locked=True, states=["active"], limit=1) == ["left", "http"]
    assert api.bodies(name, sql="sys.LockedUntilUtc IS NULL") == ["free"]
    assert api.walk("count", name, sql="sys.LockedUntilUtc IS NOT NULL") == 3
    assert server.run("search", name, "--locked", "--total").stdout == "3\n"

    key = api.post("key", entity=name, name="reader", rights=["Listen"])["primary_key"]
    reader = signed_in(server, name="reader", secret=key)
    assert [each.get("holder") for each in reader.search(name, locked=True)] == [None] * 3
    for path, fields in ("connections", {}), ("connection/close", {"id": "x"}):
        assert status_of(reader, "POST", path, fields) == 403


def test_closing_a_connection_frees_its_session_and_is_recorded(server, api, client, name):
    api.create(name, requires_session=True)
    api.send(name, "m", session_id="s")

    def session():
        return api.post("sessions", entity=name)["sessions"][0]

    with client.get_queue_receiver(name, session_id="s", client_identifier="stuck") as receiver:
        receive(receiver)
        holder = session()["holder"]
        assert holder == holders(api, name)["m"] and holder["client_id"] == "stuck"
        assert holder["connection"] in server.run("sessions", name).stdout
        assert connections(api, name)[0]["links"][0]["session_id"] == "s"
        assert server.run("connection", "close", holder["connection"]).returncode == 0
        wait_until(lambda: "locked_until" not in session())
        assert (connections(api, name), holders(api, name)) == ([], {})
    assert (
        "No connection has the id" in server.run("connection", "close", holder["connection"]).stderr
    )
    done, begun = api.post("audit", action="close", newest_first=True, limit=2)["records"]
    assert (begun["connection"], begun["asked"]["client_id"]) == (holder["connection"], "stuck")
    assert (done["action"], done["outcome"]) == ("close.done", {"was_open": True})


@pytest.mark.parametrize("partitioned", [False, True])
def test_a_period_selects_by_the_time_of_enqueueing(server, api, name, partitioned):
    api.create(name, enable_partitioning=partitioned)
    for body in "abc":
        api.send(name, body)
        time.sleep(0.002)  # so that no two have the same time
    times = {each["body"]: each["enqueued_time"] for each in api.search(name)}

    def found(*options):
        lines = server.run("search", name, "--json", *options).stdout.splitlines()
        return sorted(json.loads(line)["body"] for line in lines)

    assert found("--since", times["b"]) == ["b", "c"]
    assert found("--since", "1h", "--until", times["b"]) == ["a"]
    assert server.run("search", name, "--until", "1h", "--total").stdout == "0\n"
    server.run("purge", name, "--since", times["b"], "--until", times["c"], "--yes")
    assert sorted(api.bodies(name)) == ["a", "c"]
