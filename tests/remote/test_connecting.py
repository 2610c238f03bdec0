"""Credentials, TLS, and what a broken network means for a request."""

import asyncio
import time
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from tests.remote.support import bodies, encoded, take
from tests.support.host import free_ports
from tests.support.proxy import Proxy
from tests.support.rabbitmq import RabbitMQ
from tests.support.waiting import eventually
from trunkline.relay.hybrid_connection import HybridConnection
from trunkline.remote.administration import RemoteAdministration
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.endpoint import ENTRA_SCOPE, Endpoint, Token
from trunkline.remote.errors import OutcomeUnknown, Refused, Unavailable
from trunkline.remote.links import check
from trunkline.servicebus.errors import BusError, Fault


async def round_trip(endpoint, path):
    async with await RemoteConnection.open(endpoint) as bus:
        await check((await bus.sender(path)).send(encoded(b"hello")))
        receiver = await bus.receiver(path)
        received = await take(receiver, 1)
        await check(receiver.complete(received))
    assert bodies(received) == [b"hello"]


async def test_tls_needs_the_authority(server, make_queue):
    secure = replace(server.connection, plain_text=False)
    trusting = Endpoint.from_connection_string(secure, server.ca_file)
    queue = await make_queue()
    await round_trip(trusting, queue)
    async with RemoteAdministration(trusting) as admin:
        assert (await admin.get(queue)).name == queue

    wary = Endpoint.from_connection_string(secure)
    with pytest.raises(Unavailable, match="not trusted"):
        await RemoteConnection.open(wary)
    async with RemoteAdministration(wary) as admin:
        with pytest.raises(Unavailable, match="not trusted"):
            await admin.queues()


async def test_a_wrong_key_is_refused(server, make_queue):
    wrong = Endpoint.from_connection_string(replace(server.connection, key="wrong"))
    with pytest.raises(Refused) as refusal:
        await round_trip(wrong, await make_queue())
    assert refusal.value.fault is Fault.UNAUTHORIZED


async def test_a_url_logs_in_by_sasl_plain(server, make_queue):
    queue = await make_queue()
    url = f"amqp://{server.connection.key_name}:%s@localhost:{server.port}"
    await round_trip(Endpoint.from_url(url % quote(server.key, safe="")), queue)
    with pytest.raises(Refused, match="refused the login"):
        await RemoteConnection.open(Endpoint.from_url(url % "wrong"))


@pytest.mark.parametrize(
    "url", ["http://u:secret@host", "amqp://u:secret@host:x", "amqp://u:secret@"]
)
def test_a_bad_url_is_not_quoted(url):
    with pytest.raises(BusError) as error:
        Endpoint.from_url(url)
    assert "secret" not in str(error.value)


async def test_a_credential_supplies_the_tokens(server, make_queue):
    class Credential:
        async def get_token(self, scope):
            assert scope == ENTRA_SCOPE
            return SimpleNamespace(token=server.token(), expires_on=time.time() + 3600)

    endpoint = Endpoint.from_credential(f"localhost:{server.port}", Credential(), server.ca_file)
    await round_trip(endpoint, await make_queue())


async def test_the_relay_asks_a_credential_for_its_own_scope():
    class Credential:
        async def get_token(self, scope):
            return SimpleNamespace(token=scope, expires_on=0)

    place = HybridConnection(Endpoint.from_credential("localhost", Credential()), "hybrid")
    assert (await place.token()).text == "https://relay.azure.net/.default"


async def test_a_link_outlives_its_first_token_and_a_failed_renewal(server, endpoint, make_queue):
    ends_s = []

    async def provider(path):
        ends_s.append(int(time.time()) + (5 if not ends_s else 3600))
        if len(ends_s) == 2:
            raise OSError("The identity provider is away")
        return Token(server.connection.token(path, ends_s[-1]), ends_s[-1])

    async with await RemoteConnection.open(replace(endpoint, tokens=provider)) as bus:
        sender = await bus.sender(await make_queue())
        await eventually(lambda: time.time() > ends_s[0] + 0.2)
        assert await sender.send(encoded(b"still here")) == [None]
    assert len(ends_s) == 3


async def test_nobody_listening(server):
    absent = replace(server.connection, port=free_ports(1)[0])
    with pytest.raises(Unavailable, match=r"Cannot reach localhost:\d+: .*refused"):
        await RemoteConnection.open(Endpoint.from_connection_string(absent))


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as running:
        running.endpoint = Endpoint.from_connection_string(running.route(server.connection_string))
        yield running


async def test_a_lost_reply_is_an_unknown_outcome_and_what_never_left_is_not(
    proxy, admin, make_queue
):
    queue = await make_queue()
    async with await RemoteConnection.open(proxy.endpoint) as bus:
        sender, receiver = await bus.sender(queue), await bus.receiver(queue)
        await check(sender.send(encoded(b"first")))
        received = await take(receiver, 1)
        credit = sender.link.credit
        proxy.drop_replies()
        completed = receiver.complete(received)
        outcomes = sender.send(encoded(b"x") * (credit + 2))

        async def stored():
            return (await admin.get(queue)).counts.active == credit

        await eventually(stored)
        proxy.cut()
        assert list(map(type, await outcomes)) == [OutcomeUnknown] * credit + [Unavailable] * 2
        assert list(map(type, await completed)) == [OutcomeUnknown]
        assert list(map(type, await sender.send(encoded(b"late")))) == [Unavailable]
        with pytest.raises(Unavailable):
            await bus.sender(queue)


async def test_heartbeats_keep_a_quiet_connection_and_a_silent_peer_is_noticed(proxy):
    async with await RemoteConnection.open(proxy.endpoint, idle_timeout_s=2) as bus:
        await asyncio.sleep(2.5)
        assert not bus.closed
        proxy.black_hole()
        assert "sent nothing" in str(await bus.ended)
        proxy.heal()


async def test_an_overdue_send_is_an_unknown_outcome(proxy, make_queue):
    async with await RemoteConnection.open(proxy.endpoint) as bus:
        sender = await bus.sender(await make_queue())
        await check(sender.send(encoded(b"x")))
        sender.timeout_s = 0.1
        proxy.black_hole()
        (error,) = await sender.send(encoded(b"x"))
        assert (type(error), error.fault) == (OutcomeUnknown, Fault.TIMEOUT)
        proxy.heal()


async def test_a_large_send_gets_the_time_that_a_slow_link_needs(proxy, make_queue, monkeypatch):
    monkeypatch.setattr("trunkline.remote.sender.SLOW_LINK_BYTES_PER_S", 2000)
    async with await RemoteConnection.open(proxy.endpoint) as bus:
        sender = await bus.sender(await make_queue())
        sender.timeout_s = 0.01
        proxy.delay(0.1)
        try:
            large, behind_it = sender.send(encoded(bytes(200_000))), sender.send(encoded(b"x"))
            assert await large + await behind_it == [None, None]
        finally:
            proxy.delay(0)


@pytest.mark.servers
async def test_rabbitmq(tmp_path):
    sent = [b"%d" % n for n in range(3000)] + [bytes(1_000_000)]
    with RabbitMQ(tmp_path, queues=["q"]) as rabbit:
        async with await RemoteConnection.open(Endpoint.from_url(rabbit.url)) as bus:
            with pytest.raises(Refused):
                await bus.receiver("/queues/missing")
            await check((await bus.sender("/queues/q")).send(encoded(*sent)))
            async with await bus.receiver("/queues/q", prefetch=200) as receiver:
                received = await take(receiver, len(sent))
                assert bodies(received) == sent
                await check(receiver.complete(received[1:]))
                receiver.release(received[:1])
                assert bodies(await take(receiver, 1)) == [b"0"]
