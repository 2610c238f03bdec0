"""Searching and purging a backlog, and the console with many entities.

While a search runs, another client sends to a queue in the same store. Its latency is compared
with its own in the same run, just before and just after.
"""

import asyncio
import json
import random
import time
from collections.abc import Callable

from benchmarks.brokers import Trunkline
from benchmarks.trial import Figures, Trial
from tests.support.browser import chromium, sign_in
from tests.support.operator import Operator
from trunkline.amqp.message import Message, Properties, data_body
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.endpoint import Endpoint
from trunkline.remote.links import check
from trunkline.remote.sender import RemoteSender

BACKLOG = "backlog"
PAUSE_S = 0.002  # on average between sends, so that they fall on any moment of a search
QUIET_S = 3


def search(trial: Trial) -> Figures:
    """Search a million messages and purge them, while another client sends to the same store."""
    with trial.trunkline("other", serve_args=["--stores", "1"]) as server:
        return asyncio.run(measure_backlog(server, trial.count, trial.generator.body_bytes))


def console(trial: Trial) -> Figures:
    """The console's pages and the metrics, with 10,000 entities that each have messages."""
    with trial.scratch() as folder:
        (config := folder / "entities.toml").write_text(many_entities(trial.count))
        with trial.trunkline(serve_args=["--config", str(config)]) as server:
            return measure_console(server, trial.count)


def order(number: int, size: int) -> bytes:
    body = json.dumps({"order": f"#{number}#", "note": ""}).encode()
    return Message(
        properties=Properties(message_id=str(number), subject="order"),
        application_properties={"n": number, "region": "eu"},
        body=data_body(body.ljust(size)),
    ).encode()


async def fill(sender: RemoteSender, count: int, size: int) -> None:
    per_batch = 200_000 // (size + 100)
    sending = []
    for start in range(0, count, per_batch):
        numbers = range(start, min(start + per_batch, count))
        sending.append(sender.send_batch([order(number, size) for number in numbers]))
        if len(sending) > 4:
            await check(sending.pop(0))
    for each in sending:
        await check(each)


async def beside(sender: RemoteSender, job: Callable[[], object]) -> tuple[float, list[float]]:
    """How long the job takes, and the milliseconds of each send meanwhile."""
    began = time.perf_counter()
    running = asyncio.create_task(asyncio.to_thread(job))
    latencies = []
    while not running.done():
        sent = time.perf_counter()
        await check(sender.send([order(0, 1024)]))
        latencies.append((time.perf_counter() - sent) * 1000)
        await asyncio.sleep(random.uniform(0, 2 * PAUSE_S))
    await running
    return time.perf_counter() - began, latencies


def p99(values: list[float]) -> float:
    return sorted(values)[len(values) * 99 // 100]


async def measure_backlog(server: Trunkline, count: int, size: int) -> Figures:
    api = Operator(server)
    api.create(BACKLOG, max_size_mb=100_000)

    def job(operation: str, expected: int, **fields: object) -> Callable[[], None]:
        def run() -> None:
            if (matched := api.walk(operation, BACKLOG, **fields)) != expected:
                raise RuntimeError(f"The {operation} matched {matched} messages, not {expected}.")

        return run

    jobs = {
        "by text": job("search", 1, text=f"#{count - 1}#"),
        "by filter": job("search", 1, sql=f"n = {count - 1} AND region = 'eu'"),
        "purge": job("purge", count, states=["active"]),
    }
    figures: Figures = {}
    endpoint = Endpoint.from_connection_string(server.connection_string)
    async with await RemoteConnection.open(endpoint) as bus:
        await fill(await bus.sender(BACKLOG), count, size)
        sender = await bus.sender("other")
        await beside(sender, lambda: time.sleep(1))
        _, before = await beside(sender, lambda: time.sleep(QUIET_S))
        for name, run in jobs.items():
            took_s, during = await beside(sender, run)
            _, after = await beside(sender, lambda: time.sleep(QUIET_S))
            figures[name] = {
                "seconds": took_s,
                "the sender's p99, ms": p99(during),
                "its usual p99, ms": p99(before + after),
            }
            before = after
    return figures


def many_entities(count: int) -> str:
    """Half are queues, and the others topics with nine subscriptions each."""
    queues = [f"[queues.queue-{n}]" for n in range(count // 2)]
    subscriptions = [
        f"[topics.topic-{n // 9}.subscriptions.s{n % 9}]" for n in range(count // 20 * 9)
    ]
    return "\n".join(queues + subscriptions)


def measure_console(server: Trunkline, count: int) -> Figures:
    api = Operator(server)
    for path in [f"queue-{n}" for n in range(count // 2)] + [
        f"topic-{n}" for n in range(count // 20)
    ]:
        api.send(path, "hello")
    figures: Figures = {}

    def timed(name: str, action: Callable[[], object]) -> None:
        began = time.perf_counter()
        action()
        figures[name] = {"ms": (time.perf_counter() - began) * 1000}

    with chromium() as browser:
        page = browser.new_page()
        sign_in(page, server)

        def shows(name: str, address: str, selector: str) -> None:
            def show() -> None:
                page.evaluate("address => { location.hash = address }", address)
                page.wait_for_function("wanted => document.querySelector(wanted)", arg=selector)

            timed(name, show)

        last = f"queue-{count // 2 - 1}"
        shows("the list of entities", "#/entities", ".sort")
        shows("one entity", f"#/entity?path={last}", ".tabs")
        shows("the list, filtered", f"#/entities?query={last}", ".sort")
        shows("the map", "#/map", ".node")
        shows("the list, sorted by depth", "#/entities?sort=active", ".sort")
        shows("the overview", "#/", ".stat")
    timed("a scrape of the metrics", lambda: api.fetch("GET", "metrics"))
    return figures
