import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from azure.servicebus import ServiceBusMessage

from tests.behaviour.conftest import bodies, receive


@pytest.fixture
def http(server, name):
    with server.admin() as admin:
        admin.create_queue(name)

    def call(method, path, headers=None, **options):
        url = path if path.startswith("http") else f"{server.url}/{name}{path}"
        headers = {"Authorization": server.token()} | (headers or {})
        return requests.request(method, url, headers=headers, timeout=60, **options)

    return call


def test_what_http_sends_the_sdk_receives(server, name, http):
    broker = {"MessageId": "m1", "Label": "tag", "TimeToLive": 90, "CorrelationId": "c"}
    headers = {"BrokerProperties": json.dumps(broker), "Colour": '"red"', "Count": "3"}
    headers["Content-Type"] = "text/plain"
    assert http("POST", "/messages", headers, data=b"one").status_code == 201
    batch = [{"Body": "two", "UserProperties": {"n": 2}}, {"Body": "three"}]
    batch_type = {"Content-Type": "application/vnd.microsoft.servicebus.json"}
    assert http("POST", "/messages", batch_type, data=json.dumps(batch)).status_code == 201
    with server.client() as client, client.get_queue_receiver(name) as receiver:
        one, two, three = receive(receiver, 3)
    assert bodies([one, two, three]) == ["one", "two", "three"]
    assert (one.message_id, one.subject, one.content_type) == ("m1", "tag", "text/plain")
    assert one.time_to_live.total_seconds() == 90
    assert one.application_properties == {b"Colour": b"red", b"Count": 3}
    assert two.application_properties == {b"n": 2}


def test_lock_renew_unlock_and_complete(server, name, http):
    hostile = {"Set-Cookie": "a=b", "bad\r\nname": 1, "text": "line\r\nbreak", "ok": True}
    with server.client() as client:
        message = ServiceBusMessage("m", message_id="m1", application_properties=hostile)
        client.get_queue_sender(name).send_messages(message)
    first = http("POST", "/messages/head?timeout=30")
    assert (first.status_code, first.content) == (201, b"m")
    assert (first.headers["ok"], json.loads(first.headers["text"])) == ("true", "line\r\nbreak")
    assert "Set-Cookie" not in first.headers
    assert http("POST", "/messages/head?timeout=0").status_code == 204
    assert http("POST", first.headers["Location"]).status_code == 200
    assert http("PUT", first.headers["Location"]).status_code == 200
    second = http("POST", "/messages/head?timeout=0")
    properties = json.loads(second.headers["BrokerProperties"])
    assert (properties["MessageId"], properties["DeliveryCount"]) == ("m1", 2)
    assert http("DELETE", first.headers["Location"]).status_code == 404
    assert http("DELETE", f"/messages/m1/{properties['LockToken']}").status_code == 200
    assert http("DELETE", "/messages/head?timeout=0").status_code == 204


def test_a_waiting_receive_gets_the_next_message(http):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(http, "DELETE", "/messages/head?timeout=50")
        http("POST", "/messages", data=b"m")
        assert (waiting.result().status_code, waiting.result().content) == (200, b"m")
    assert http("DELETE", "/messages/head?timeout=0").status_code == 204


@pytest.mark.parametrize(
    ("path", "headers", "body", "status"),
    [
        ("-missing/messages", {}, b"", 410),
        ("/messages", {"BrokerProperties": "{"}, b"", 400),
        ("/messages", {"BrokerProperties": '{"TimeToLive": "soon"}'}, b"", 400),
        ("/messages", {"BrokerProperties": '{"ScheduledEnqueueTimeUtc": "x"}'}, b"", 400),
        ("/messages", {"BrokerProperties": '{"Label": "\\ud800"}'}, b"", 400),
        ("/messages", {"Content-Type": "application/vnd.microsoft.servicebus.json"}, b"{}", 400),
        ("/messages", {}, b"x" * 300_000, 413),
        ("/$DeadLetterQueue/messages", {}, b"", 400),
        ("/messages/head?timeout=soon", {}, b"", 400),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests_store_nothing(http, path, headers, body, status):
    response = http("POST", path, headers, data=body)
    assert (response.status_code, response.text[:7]) == (status, "<Error>")
    assert http("DELETE", "/messages/head?timeout=0").status_code == 204
