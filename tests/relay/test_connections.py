"""The relay's WebSocket side."""

import asyncio
import json
from urllib.parse import quote

import pytest

from tests.relay.support import close_code, noise, refusal
from trunkline.servicebus.entities import Kind


async def test_a_sender_meets_a_listener(relay, control):
    path = f"TILL/a%20b?x=%2F&sb-hc-id=trace&sb-hc-token={quote(relay.token(), safe='')}"
    connecting = asyncio.create_task(
        relay.open(path, "connect", "", {"Authorization": "own"}, protocols=["v1", "v2"])
    )
    accept = (await control.receive_json())["accept"]
    assert accept["id"] == "trace"
    assert "/$hc/TILL/a%20b?x=%2F&sb-hc-action=accept" in accept["address"]
    assert accept["connectHeaders"]["Authorization"] == "own"
    assert "SharedAccess" not in json.dumps(accept)
    listener = await relay.join(accept["address"], protocols=["v2"])
    sender = await connecting
    assert sender.protocol == "v2"

    text, data = "é€" * 100_000, noise(5_000_000)
    await asyncio.gather(sender.send_str(text), listener.send_bytes(data), sender.send_bytes(b""))
    assert await listener.receive_str() == text
    assert await listener.receive_bytes() == b""
    assert await sender.receive_bytes() == data
    assert await refusal(relay.join(accept["address"])) == 403


@pytest.mark.parametrize(
    ("closer", "code", "seen"), [(0, 1000, 1001), (1, 1000, 1000), (0, 4001, 4001), (1, 4002, 4002)]
)
async def test_a_close_follows_the_last_message(relay, control, closer, code, seen):
    ends = await relay.pair("till", control)
    await ends[closer].send_str("last")
    closing = asyncio.create_task(ends[closer].close(code=code))
    assert await ends[1 - closer].receive_str() == "last"
    assert await close_code(ends[1 - closer]) == seen
    await closing


@pytest.mark.parametrize("lost", [0, 1])
async def test_a_lost_peer_does_not_look_finished(relay, control, lost):
    ends = await relay.pair("till", control)
    ends[lost].get_extra_info("socket").shutdown(2)
    assert await close_code(ends[1 - lost]) == 1011


@pytest.mark.parametrize("prefix", ["sb-hc-", ""])
async def test_a_listener_can_reject(relay, control, prefix):
    connecting = asyncio.create_task(relay.open("till", "connect"))
    address = (await control.receive_json())["accept"]["address"]
    assert await refusal(relay.join(f"{address}&{prefix}statusCode=101")) == 400
    verdict = f"&{prefix}statusCode=418&{prefix}statusDescription=no%0D%0AInjected:%201"
    assert await refusal(relay.join(address + verdict)) == 410
    assert await refusal(connecting) == 418
    assert "Injected" not in connecting.exception().headers


async def test_a_senders_query_cannot_speak_for_the_listener(relay, control):
    path = "till?statusCode=400&SB-HC-statusCode=400&sb%2Dhc-ticket=1&x=sb-hc-ticket=2"
    sender, listener = await relay.pair(path, control)
    await sender.send_str("through")
    assert await listener.receive_str() == "through"


async def test_an_unanswered_sender_is_told_and_its_address_expires(relay, control):
    connecting = asyncio.create_task(relay.open("till", "connect"))
    address = (await control.receive_json())["accept"]["address"]
    relay.clock.advance(30_000)
    assert await refusal(connecting) == 504
    assert await refusal(relay.join(address)) == 403


async def test_another_listener_is_asked_if_the_first_leaves(relay, control):
    connecting = asyncio.create_task(relay.open("till", "connect"))
    stale = (await control.receive_json())["accept"]["address"]
    second = await relay.open("till", "listen")
    await control.close()
    address = (await second.receive_json())["accept"]["address"]
    assert await refusal(relay.join(stale)) == 403
    await relay.join(address)
    await connecting


async def test_refusals(relay):
    await relay.create("orders", Kind.QUEUE)
    assert await refusal(relay.open("till", "connect")) == 404
    assert await refusal(relay.open("orders", "listen")) == 404
    assert await refusal(relay.open("till/beneath", "listen")) == 404
    assert await refusal(relay.open("nothing", "listen")) == 404
    assert await refusal(relay.open("nothing", "connect", token="")) == 401
    assert await refusal(relay.open("till", "dance")) == 400
    assert await refusal(relay.open("till?sb-hc-ticket=made_up", "accept")) == 403
    assert (await relay.call("GET", "$hc/till?sb-hc-action=listen")).status == 400


@pytest.mark.parametrize(
    ("text", "code"),
    [("nonsense", 1002), ("[]", 1002), ("[" * 100_000, 1002), (" " * 200_000, 1009)],
    ids=["text", "array", "nested", "large"],
)
async def test_a_bad_control_message_ends_only_its_channel(relay, control, text, code):
    other = await relay.open("till", "listen")
    await other.send_json({"unknownToUs": {}})
    await control.send_str(text)
    assert await close_code(control) == code
    await relay.pair("till", other)


async def test_deleting_the_entity_ends_everything(relay, control):
    sender, listener = await relay.pair("till", control)
    assert await relay.listeners("till") == 1
    await relay.administer(lambda admin: admin.delete("till"))
    assert [await close_code(each) for each in (control, sender, listener)] == [1001] * 3


async def test_a_stopping_relay_says_so(relay, control):
    sender, _ = await relay.pair("till", control)
    await relay.stop()
    assert [await close_code(each) for each in (control, sender)] == [1011] * 2
