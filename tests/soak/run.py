"""Keeps the clients going, restarts the server under them, and samples what it uses."""

import asyncio
import itertools
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tests.soak import flatness
from tests.soak import remote_traffic as remote
from tests.soak import sdk_traffic as sdk
from tests.soak.ledger import Ledger
from tests.support import usage
from tests.support.server import Server
from tests.support.waiting import eventually

# Shares of the run, and the signal that ends each. A restart hides a leak, so two are long.
STRETCHES = [
    (0.46, signal.SIGKILL),
    (0.04, signal.SIGTERM),
    (0.04, signal.SIGKILL),
    (0.46, signal.SIGTERM),
]
SAMPLE_S = 1

PRODUCERS = [
    # the entity, the place where its messages end, how many at a time, and the pause
    (remote.send, "plain", "plain", 50, 0.25),
    (remote.send, "partitioned", "partitioned", 20, 0.25),
    (remote.send, "forwarding", "partitioned", 5, 0.5),
    (remote.send, "transacted", "plain", 5, 0.5),
    (remote.send, "troubled", "troubled/$DeadLetterQueue", 2, 1),
    (remote.send, "expiring", "expiring/$DeadLetterQueue", 5, 0.5),
    (remote.send_by_http,),
    (remote.start_conversations,),
    (remote.visit,),
    (remote.churn,),
    (sdk.publish,),
    (sdk.send_large,),
    (sdk.send_twice,),
    (sdk.schedule,),
    (sdk.start_sessions,),
]
CONSUMERS = [
    (remote.consume, "plain"),
    (remote.consume, "partitioned"),
    (remote.consume, "unique"),
    (remote.consume, "large"),
    (remote.consume, "visited"),
    (remote.consume, "expiring/$DeadLetterQueue"),
    (remote.consume, "events/Subscriptions/even"),
    (remote.consume, "events/Subscriptions/all"),
    (remote.consume_by_http,),
    (remote.finish_conversations,),
    (remote.transact,),
    (sdk.consume, "events/Subscriptions/red"),
    (sdk.consume, "scheduled"),
    (sdk.consume, "troubled/$DeadLetterQueue"),
    (sdk.finish_sessions,),
    (sdk.make_trouble,),
    (sdk.end_trouble,),
]


class Soak:
    def __init__(self, folder):
        self.server = Server(folder / "data", "--config", Path(__file__).with_name("entities.toml"))
        self.ledger = Ledger()
        self.stretches = []
        self.cpu_s = 0
        self._producing = True
        self._turns = Counter()  # by producer
        self._serving = asyncio.Event()

    async def run(self, seconds, stretches=STRETCHES):
        with self.server:
            self._serving.set()
            async with await remote.connect(self) as bus:
                await remote.send_new(self, await bus.sender("kept"), "kept", 1)
            clients = [asyncio.create_task(self._keep_going(*c)) for c in PRODUCERS + CONSUMERS]
            try:
                await eventually(lambda: len(self._turns) == len(PRODUCERS) or self.ledger.faults)
                for share, how in stretches:
                    await self._watch(seconds * share)
                    self._producing = len(self.stretches) < len(stretches)
                    await self._restart(how)
                clients.append(asyncio.create_task(self._keep_going(remote.consume, "kept")))
                with suppress(AssertionError):  # the ledger names what is missing
                    await eventually(lambda: not self.ledger.owed)
            finally:
                self._serving.clear()
                await _cancel(clients)
        self.ledger.close()
        self.ledger.faults += [
            line for line in self.server.log().splitlines() if "Traceback" in line
        ]

    async def turns(self, pause_s):
        """Paces a producer, and counts from 0."""
        for turn in itertools.count():
            due = time.monotonic() + pause_s
            if not self._producing:
                await asyncio.Future()
            yield turn
            self._turns[asyncio.current_task()] += 1
            await asyncio.sleep(due - time.monotonic())

    async def _keep_going(self, client, *args):
        """A client may fail because of a restart, and for no other reason."""
        while not asyncio.current_task().cancelling():
            await self._serving.wait()
            process = self.server.process
            try:
                await client(self, *args)
            except Exception as error:
                if self._serving.is_set() and process is self.server.process:
                    self.ledger.faults.append(f"{client.__name__}{args} failed: {error!r}")
                    await asyncio.sleep(1)

    async def _watch(self, seconds):
        samples, began, began_cpu_s = [], time.monotonic(), usage.cpu_s(self.server.pid)
        while (left_s := began + seconds - time.monotonic()) > 0:
            await asyncio.sleep(min(SAMPLE_S, left_s))
            samples.append(self._sample())
        self.cpu_s += usage.cpu_s(self.server.pid) - began_cpu_s
        self.stretches.append(flatness.Stretch(seconds, samples))

    def _sample(self):
        folder = self.server.folder
        return {
            flatness.MEMORY: usage.resident_mib(self.server.pid),
            flatness.FILES: usage.open_files(self.server.pid),
            flatness.STORES: _mib(
                p for p in folder.rglob("*") if folder / "payloads" not in p.parents
            ),
            flatness.PAYLOADS: _mib(folder.glob("payloads/**/*")),
            flatness.WAIT: self.ledger.longest_wait_s(but="kept"),
        }

    async def _restart(self, how):
        self._serving.clear()
        status = await asyncio.to_thread(self.server.stop, how)
        if status != (0 if how == signal.SIGTERM else -how):
            self.ledger.faults.append(f"the server answered {how.name} with exit status {status}")
        await asyncio.to_thread(self.server.start)
        self._serving.set()


async def _cancel(tasks):
    """More than once if need be: the SDK swallows some cancellations."""
    while tasks:
        for task in tasks:
            task.cancel()
        _, tasks = await asyncio.wait(tasks, timeout=0.2)


def _mib(paths):
    size = 0
    for path in paths:
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return size / 2**20
