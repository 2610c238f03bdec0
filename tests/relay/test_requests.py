"""The relay's HTTP side."""

import asyncio

import aiohttp
import pytest

from tests.relay.support import noise, respond
from tests.support.waiting import eventually
from trunkline.relay.server import hub
from trunkline.servicebus.entities import Kind


async def answered(relay, control, path="till", method="GET", body=b"", **fields):
    calling = relay.call(method, path)
    await respond(control, (await control.receive_json())["request"], body, **fields)
    return await calling


async def test_a_small_request_uses_the_control_channel(relay, control):
    headers = {"X-Own": "é", "Connection": "X-Hop", "X-Hop": "1"}
    calling = relay.call("PATCH", "till/a%2Fb?q=1&sb-hc-id=7&r=%20", None, headers, data=b"ping")
    request = (await control.receive_json())["request"]
    assert (request["method"], request["requestTarget"]) == ("PATCH", "/till/a%2Fb?q=1&r=%20")
    assert request["requestHeaders"]["X-Own"] == "é"
    assert not {"Host", "Content-Length", "Connection", "X-Hop"} & set(request["requestHeaders"])
    assert await control.receive_bytes() == b"ping"
    given = {"X-Count": 3, "Content-Length": "99", "Trunkline-Relay-Outcome": "not-delivered"}
    await respond(
        control, request, b"pong", statusCode="201", statusDescription="Made", responseHeaders=given
    )
    response = await calling
    assert (response.status, response.reason, response.data) == (201, "Made", b"pong")
    assert response.headers["X-Count"] == "3"
    assert response.headers["Via"] == f"1.1 {relay.connection.netloc}"
    assert "Trunkline-Relay-Outcome" not in response.headers


async def test_responses_may_come_in_any_order(relay, control):
    calls = [relay.call("POST", "till", data=b"%d" % n) for n in range(20)]
    told = [
        ((await control.receive_json())["request"], await control.receive_bytes()) for _ in calls
    ]
    for request, body in reversed(told):
        await respond(control, request, body)
    assert [(await call).data for call in calls] == [b"%d" % n for n in range(20)]


@pytest.mark.parametrize("shape", ["large", "chunked", "large headers"])
async def test_other_requests_use_a_rendezvous(relay, control, shape):
    body = noise(300_000 if shape == "large" else 10)
    headers = {"A": "a" * 20_000, "B": "b" * 20_000} if shape == "large headers" else {}
    calling = relay.call(
        "PUT", "till", None, headers, data=body, chunked=shape == "chunked" or None
    )
    told = (await control.receive_json())["request"]
    assert "method" not in told
    socket = await relay.join(told["address"])
    request = (await socket.receive_json())["request"]
    assert headers.items() <= request["requestHeaders"].items()
    await respond(socket, request, await socket.receive_bytes())
    assert (await calling).data == body


async def test_a_response_that_is_cut_short_does_not_look_whole(relay, control):
    calling = relay.call("POST", "till")
    request = (await control.receive_json())["request"]
    socket = await relay.join(request["address"])
    await socket.send_json({"response": {"requestId": "", "statusCode": 200, "body": True}})
    await socket.close()
    with pytest.raises(aiohttp.ClientError):
        await calling


async def test_the_relays_own_errors_say_whether_the_request_can_have_run(relay, control):
    def verdict(response):
        assert "Via" not in response.headers
        return response.status, response.headers["Trunkline-Relay-Outcome"]

    calling = relay.call("POST", "till")
    await control.receive_json()
    relay.clock.advance(60_000)
    assert verdict(await calling) == (504, "unknown")
    calling = relay.call("POST", "till")
    await control.receive_json()
    await control.close()
    assert verdict(await calling) == (502, "unknown")
    response = await relay.call("POST", "till")
    assert verdict(response) == (404, "not-delivered")
    assert "There are no listeners connected for the endpoint" in response.reason
    large = dict.fromkeys("ABC", "x" * 30000)
    assert verdict(await relay.call("GET", "till", None, large)) == (431, "not-delivered")


async def test_a_listener_cannot_break_the_response(relay, control):
    for fields in (
        {"statusCode": 101},
        {"statusCode": None},
        {"responseHeaders": ["a"]},
        {"responseHeaders": {"A": "1\r\nB: 2"}},
        {"responseHeaders": {"A: 1\r\nB": "2"}},
        {"responseHeaders": {"A": "\ud800"}},
    ):
        assert (await answered(relay, control, **fields)).status == 502
    assert (await answered(relay, control, statusCode=504)).status == 500
    assert (await answered(relay, control, statusDescription="a\r\nB: 2")).reason == "a??B: 2"
    for method, status in (("HEAD", 200), ("GET", 204), ("GET", 304)):
        response = await answered(relay, control, "till", method, b"stray", statusCode=status)
        assert (response.status, response.data) == (status, b"")


async def test_a_response_reaches_no_further_than_its_own_paths(relay, control):
    given = {
        "Content-Security-Policy": "sandbox allow-same-origin allow-scripts",
        "Service-Worker-Allowed": "/",
        "clear-site-data": '"*"',
        "Alt-Svc": 'h2="elsewhere:443"',
        "Set-Cookie": [
            "a=1",
            "b=2; path=/; Domain=localhost; HttpOnly",
            "c=3; Path=/till/x; PATH = /$trunkline",
            "d=4; Path=/till/x",
            "e=5; Path=/tiller",
            "f=6; Path=/" + "x" * 2000,
        ],
    }
    headers = (await answered(relay, control, responseHeaders=given)).headers
    _, ours = headers.getall("Content-Security-Policy")
    assert ours.startswith("sandbox ") and "allow-same-origin" not in ours
    assert not any(n in headers for n in ("Service-Worker-Allowed", "Clear-Site-Data", "Alt-Svc"))
    assert headers.getall("Set-Cookie") == [
        "a=1; Path=/till",
        "b=2; HttpOnly; Path=/till",
        "c=3; Path=/till/$trunkline",
        "d=4; Path=/till/x",
        "e=5; Path=/till/tiller",
        "f=6; Path=/till",
    ]


async def test_urls_are_shared_with_the_other_apis_by_the_nearest_entity(relay, control):
    for path in ("till/messages", "till/messages/head", "till?api-version=1"):
        assert (await answered(relay, control, path, "DELETE", b"relayed")).data == b"relayed"

    await relay.create("till/orders", Kind.QUEUE)
    manage = {"Authorization": relay.token()}
    assert (await relay.call("POST", "till/orders/messages", "", manage, data=b"m")).status == 201
    described = await relay.call("GET", "till?api-version=2016-07", "", manage)
    assert b"<ListenerCount>1</ListenerCount>" in described.data
    assert await relay.administer(lambda admin: admin.find("till/nothing")) is None

    await relay.create("open", requires_client_authorization=False)
    anonymous = await relay.open("open", "listen")
    calling = relay.call("GET", "open/v?api-version=1", "", {"Authorization": "Bearer own"})
    await respond(anonymous, (await anonymous.receive_json())["request"], b"relayed")
    assert (await calling).data == b"relayed"


async def test_only_so_many_senders_wait(relay, control, monkeypatch):
    monkeypatch.setattr(hub, "WAITING_MAX", 3)
    calls = [relay.call("GET", "till") for _ in range(3)]
    for _ in calls:
        await control.receive_json()
    assert (await relay.call("GET", "till")).status == 503
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)
    await control.close()

    async def has_room():
        return (await relay.call("GET", "till")).status == 404

    await eventually(has_room)
