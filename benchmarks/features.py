"""Workloads that the generator cannot drive, run with Trunkline's own client.

That client is Python and takes a core, so these report the server's processor time, not a rate.
"""

import asyncio
import itertools
import resource
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

import uvloop

from benchmarks.machine import cpu_s, peak_memory_mib
from benchmarks.trial import Figures, Trial
from trunkline.amqp.message import Message, Properties, data_body
from trunkline.amqp.types import Timestamp
from trunkline.remote.administration import RemoteAdministration
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.endpoint import Endpoint
from trunkline.remote.links import check
from trunkline.remote.receiver import RemoteReceiver
from trunkline.remote.sender import RemoteSender
from trunkline.servicebus.annotations import SCHEDULED_ENQUEUE_TIME
from trunkline.servicebus.entities import EntityDescription, Kind

BATCH = 500
LINKS_PER_CONNECTION = 2000
BUSY_AT_ONCE = 20

Pair = tuple[RemoteSender, RemoteReceiver]


def tls(trial: Trial) -> Figures:
    """One queue over TLS, and the same without."""

    async def cost(encrypted: bool) -> float:
        async with _Bench(trial, encrypted) as bench:
            return await bench.cost([await bench.pair(await bench.connect(), trial.queue)], BATCH)

    return _compared(cost, {"plain text": False, "TLS": True})


def sessions(trial: Trial) -> Figures:
    """100 sessions with a receiver each, and 100 plain receivers."""

    async def cost(in_sessions: bool) -> float:
        async with _Bench(trial) as bench:
            queue = await bench.queue(f"q-{in_sessions}", requires_session=in_sessions)
            connection = await bench.connect()
            if in_sessions:
                pairs = [await bench.pair(connection, queue, f"s{n}") for n in range(100)]
            else:
                pairs = [await bench.pair(connection, queue) for _ in range(100)]
            return await bench.cost(pairs, 50)

    return _compared(cost, {"no sessions": False, "sessions": True})


def entities(trial: Trial) -> Figures:
    """The same traffic, in tens, spread over 1,000 queues and over 10,000."""

    async def cost(count: int) -> float:
        async with _Bench(trial) as bench:
            queues = await _map(bench.queue, [f"q-{count}-{n}" for n in range(count)])
            pairs: list[Pair] = []
            for start in range(0, count, LINKS_PER_CONNECTION):
                connection = await bench.connect()
                share = queues[start : start + LINKS_PER_CONNECTION]
                pairs += await _map(lambda q, c=connection: bench.pair(c, q), share)
            return await bench.cost(pairs, 10)

    return _compared(cost, {"1,000": 1000, "10,000": 10_000}) | _memory(trial)


def connections(trial: Trial, encrypted: bool = False) -> Figures:
    """The same traffic, in tens, over 500 connections and over 5,000, on 100 queues."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))

    async def cost(count: int) -> float:
        async with _Bench(trial, encrypted) as bench:
            queues = await _map(bench.queue, [f"q-{count}-{n}" for n in range(100)])

            async def pair(number: int) -> Pair:
                return await bench.pair(await bench.connect(), queues[number % 100])

            return await bench.cost(await _map(pair, range(count)), 10)

    return _compared(cost, {"500": 500, "5,000": 5000}) | _memory(trial)


def tls_connections(trial: Trial) -> Figures:
    """As connections, over TLS."""
    return connections(trial, encrypted=True)


def scheduled(trial: Trial) -> Figures:
    """Schedule a tenth of the count, then all of it, and wait until every message is active."""

    async def cost(count: int) -> float:
        async with _Bench(trial) as bench:
            queue = await bench.queue(f"q-{count}", max_size_mb=80 * 1024)
            sender = await (await bench.connect()).sender(queue)
            # Late enough for all to be waiting together, at a pessimistic 25,000 a second.
            due = {SCHEDULED_ENQUEUE_TIME: Timestamp(time.time() * 1000 + count / 25)}
            batch = bench.messages(BATCH, annotations=due)
            began_s = cpu_s(trial.broker.pid)
            await _map(lambda _: check(sender.send(batch)), range(count // BATCH), 4)
            while (await bench.admin.get(queue)).counts.scheduled:
                await asyncio.sleep(0.5)
            return (cpu_s(trial.broker.pid) - began_s) / count * 1e6

    sizes = {f"{count:,}": count for count in (trial.count // 10, trial.count)}
    return _compared(cost, sizes) | _memory(trial)


def large(trial: Trial) -> Figures:
    """Ten 100 MB messages sent at once and then received at once, beside small ones."""

    async def run() -> Figures:
        async with _Bench(trial) as bench:
            queue = await bench.queue("q", max_message_size_kb=102_400, max_size_mb=2048)
            pairs = [await bench.pair(await bench.connect(), queue) for _ in range(10)]
            message = Message(body=data_body(bytes(100 * 1024 * 1024 - 1024))).encode()

            async def move() -> None:
                await _map(lambda pair: check(pair[0].send([message])), pairs)
                await _map(lambda pair: _consume(pair[1], 1), pairs)

            # The generator is another process, so this one's copying does not delay it.
            beside = asyncio.to_thread(trial.load, window=100, rate=200)
            report, _ = await asyncio.gather(beside, move())
            return {
                "small messages, p50 ms": report["e2e_p50_ms"],
                "small messages, p99 ms": report["e2e_p99_ms"],
            }

    return uvloop.run(run()) | _memory(trial)


class _Bench(AsyncExitStack):
    def __init__(self, trial: Trial, encrypted: bool = False) -> None:
        super().__init__()
        server = trial.server
        self._trial = trial
        address = replace(server.connection, plain_text=not encrypted)
        self._endpoint = Endpoint.from_connection_string(address, server.ca_file)
        self.admin = RemoteAdministration(self._endpoint)
        self.push_async_callback(self.admin.close)

    async def queue(self, name: str, **settings: Any) -> str:
        await self.admin.create(name, EntityDescription(Kind.QUEUE, **settings))
        return name

    async def connect(self) -> RemoteConnection:
        return await self.enter_async_context(await RemoteConnection.open(self._endpoint))

    async def pair(self, bus: RemoteConnection, queue: str, session: str | None = None) -> Pair:
        receiver = await (bus.session(queue, session) if session else bus.receiver(queue))
        return await bus.sender(queue), receiver

    def messages(self, count: int, session: str | None = None, **sections: Any) -> list[bytes]:
        body = data_body(bytes(self._trial.generator.body_bytes))
        properties = Properties("id", group_id=session)
        return [Message(properties=properties, body=body, **sections).encode()] * count

    async def cost(self, pairs: list[Pair], batch: int) -> float:
        """The server's microseconds for a message that is sent, received and completed."""

        async def exchange(pair: Pair) -> None:
            await check(pair[0].send(self.messages(batch, pair[1].session_id)))
            await _consume(pair[1], batch)

        turns = itertools.islice(itertools.cycle(pairs), self._trial.count // batch)
        began_s = cpu_s(self._trial.broker.pid)
        await _map(exchange, turns, min(len(pairs), BUSY_AT_ONCE))
        return (cpu_s(self._trial.broker.pid) - began_s) / self._trial.count * 1e6


async def _consume(receiver: RemoteReceiver, count: int) -> None:
    while count:
        messages = await receiver.receive(count)
        await check(receiver.complete(messages))
        count -= len(messages)


async def _map(
    work: Callable[..., Awaitable[Any]], items: Iterable[Any], at_once: int = BUSY_AT_ONCE
) -> list[Any]:
    results: dict[int, Any] = {}
    numbered = enumerate(items)

    async def worker() -> None:
        for number, item in numbered:
            results[number] = await work(item)

    await asyncio.gather(*[worker() for _ in range(at_once)])
    return [results[number] for number in sorted(results)]


def _compared(cost: Callable[[Any], Awaitable[float]], cases: dict[str, Any]) -> Figures:
    first, second = [uvloop.run(cost(case)) for case in cases.values()]
    names = [f"{name}, CPU µs a message" for name in cases]
    return {names[0]: first, names[1]: second, "ratio of the costs": second / first}


def _memory(trial: Trial) -> Figures:
    return {"peak MiB": peak_memory_mib(trial.broker.pid)}
