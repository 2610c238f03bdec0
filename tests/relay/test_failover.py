"""A caller and a listener on two namespaces."""

import asyncio
from contextlib import ExitStack

import pytest

from tests.relay.support import MIB, Door, Flood, echo_connection, echo_request
from tests.support.proxy import Proxy
from tests.support.server import Server
from tests.support.waiting import eventually
from trunkline.relay import Caller, Listener, NotDelivered, OutcomeUnknown, Response


class Pair:
    """The caller reaches each namespace through a proxy. `first` is the one that it chose."""

    def __init__(self, relays, proxies):
        texts = [proxy.route(relay.text) for relay, proxy in zip(relays, proxies, strict=True)]
        self.caller = Caller(texts, "till", connect_timeout_s=2)
        self._chosen = self.caller.active
        order = 1 if f":{proxies[0].port}/" in self._chosen else -1
        self.relays = relays[::order]
        self.first, self.second = proxies[::order]
        self.runs = []
        self.while_running = lambda: None

    @property
    def swapped(self):
        return self.caller.active != self._chosen

    def listener(self, relays=None):
        texts = [relay.text for relay in relays or self.relays]
        return Listener(texts, "till", on_request=self._handle, on_connection=echo_connection)

    async def _handle(self, request):
        self.runs.append(await request.read())
        self.while_running()
        await asyncio.sleep(float(request.headers.get("Take", 0)))
        return Response(int(request.headers.get("Status", 200)), b"done")


@pytest.fixture
async def pair(start_relay):
    relays = [await start_relay("a"), await start_relay("b")]
    with Proxy(relays[0].connection.port) as one, Proxy(relays[1].connection.port) as other:
        made = Pair(relays, [one, other])
        async with made.caller:
            yield made


def test_the_first_namespace_is_chosen_at_random():
    urls = ["http://localhost:1", "http://localhost:2"]
    assert len({Caller(urls, "till").active for _ in range(64)}) == 2


@pytest.mark.parametrize("call", ["request", "stream", "connect"])
async def test_a_namespace_without_a_listener_is_passed_over(pair, call):
    async with pair.listener(pair.relays[1:]):
        if call == "connect":
            await (await pair.caller.connect()).close()
        else:
            body = Flood(3) if call == "stream" else bytes(3 * MIB)
            assert (await pair.caller.request("POST", body=body)).body == b"done"
            assert [len(run) for run in pair.runs] == [3 * MIB]
    assert pair.swapped


async def test_roles_swap_once_and_stay_when_both_fail(pair):
    async with pair.listener():
        await pair.relays[0].stop()
        await asyncio.gather(*(pair.caller.request("GET") for _ in range(10)))
        assert pair.swapped
        await pair.relays[1].stop()
        for attempt in (pair.caller.request("GET"), pair.caller.connect()):
            with pytest.raises((NotDelivered, OutcomeUnknown), match=f"{pair.first.port}/till"):
                await attempt
            assert pair.swapped


@pytest.mark.parametrize(
    ("method", "idempotent", "repeated"),
    [("POST", None, False), ("POST", True, True), ("PUT", None, True), ("GET", False, False)],
)
async def test_a_request_that_may_have_run_is_repeated_only_if_safe(
    pair, method, idempotent, repeated
):
    pair.while_running = pair.first.cut
    async with pair.listener():
        calling = pair.caller.request(method, body=b"pay", idempotent=idempotent)
        if repeated:
            assert (await calling).body == b"done"
        else:
            with pytest.raises(OutcomeUnknown):
                await calling
    assert (pair.runs, pair.swapped) == ([b"pay"] * (1 + repeated), repeated)


async def test_a_gateway_timeout_may_have_run_too(pair):
    pair.while_running = lambda: pair.relays[0].clock.advance(60_000)
    async with pair.listener():
        with pytest.raises(OutcomeUnknown) as caught:
            await pair.caller.request("POST", headers={"Take": "0.1"})
    assert (caught.value.status, len(pair.runs)) == (504, 1)


async def test_the_services_own_errors_and_slowness_cause_no_failover(pair):
    async with pair.listener():
        for status in (401, 404, 503):
            reply = await pair.caller.request("GET", headers={"Status": str(status)})
            assert reply.status == status
        assert (await pair.caller.request("GET", headers={"Take": "0.8"})).status == 200
    assert (len(pair.runs), pair.swapped) == (4, False)


async def test_vanishing_packets_do_not_hold_the_caller(pair):
    async with pair.listener():
        await pair.caller.request("GET")  # leaves a connection open
        pair.first.black_hole()
        async with asyncio.timeout(25):  # below every time limit that would end it otherwise
            reply, socket = await asyncio.gather(pair.caller.request("GET"), pair.caller.connect())
        await socket.close()
    assert (reply.status, pair.swapped) == (200, True)


async def test_a_caller_survives_the_death_of_either_namespace(tmp_path, http):
    with ExitStack() as exits:
        servers = [exits.enter_context(Server(tmp_path / name)) for name in "ab"]
        for server in servers:
            await Door(server.connection, http).create("till")
        texts = [server.connection_string for server in servers]
        listener = Listener(texts, "till", on_request=echo_request, on_connection=echo_connection)
        async with listener, Caller(texts, "till") as caller:
            for _ in servers:
                await eventually(lambda: len(listener.online) == 2)
                victim = next(each for each in servers if f":{each.port}/" in caller.active)
                await caller.request("GET")
                socket = await caller.connect()
                victim.kill()
                assert (await caller.request("POST", body=b"pay")).body == b"pay"
                assert f":{victim.port}/" not in caller.active
                with pytest.raises(ConnectionError):
                    await socket.read()
                async with await caller.connect() as socket:
                    await socket.send("again")
                    assert await socket.receive() == "again"
                await eventually(lambda: len(listener.online) == 1)
                await asyncio.to_thread(victim.start)
