"""Measures the client library's pieces against the bare SDK, on two real namespaces.

The senders take short turns, so that a change in the machine's speed falls on all of them.
"""

import argparse
import asyncio
import contextlib
import operator
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import azure.servicebus
import azure.servicebus.aio
from azure.servicebus import ServiceBusMessage
from rich import box
from rich.console import Console
from rich.table import Table

import trunkline.client
import trunkline.client.aio
from benchmarks import machine
from benchmarks.brokers import Trunkline
from tests.support.proxy import Proxy
from trunkline.client.runtime import ASYNCIO, THREADS, Runtime, run

QUEUE = "orders"
INBOX = "inbox"
BARE = "bare sender"
BARE_RECEIVER = "bare receiver"
RECEIVE_COUNT = 50


class Form:
    """The sync or the async SDK and library, driven by the same coroutines."""

    def __init__(self, runtime: Runtime, sdk: Any, library: Any) -> None:
        self.runtime, self.sdk, self.library = runtime, sdk, library

    def senders(self, *connection_strings: str) -> list[Any]:
        connect = self.sdk.ServiceBusClient.from_connection_string
        return [connect(text).get_queue_sender(QUEUE) for text in connection_strings]

    async def time_sends(self, sender: Any, count: int, size: int) -> float:
        body = bytes(size)
        began = time.perf_counter()
        for _ in range(count):
            await self.runtime.call(sender.send_messages, ServiceBusMessage(body))
        return time.perf_counter() - began

    async def send_rates(
        self, texts: list[str], folder: Path, options: argparse.Namespace
    ) -> dict[str, list[float]]:
        """Messages a second in each turn, sent one at a time."""
        senders = {
            BARE: self.senders(texts[0])[0],
            "PassiveSender": self.library.PassiveSender(self.senders(*texts)),
            "ActiveSender": self.library.ActiveSender(self.senders(*texts), min_accepts=2),
            "Outbox": self.library.Outbox(self.senders(texts[0])[0], folder / "outbox.db"),
        }
        rates = defaultdict(list)
        for turn in range(-1, options.turns):  # The first opens the links.
            for name in sorted(senders, reverse=turn % 2 == 0):
                took_s = await self.time_sends(senders[name], options.count, options.size)
                rates[name].append(options.count / took_s)
                if name == "Outbox":
                    began = time.perf_counter()
                    await self.runtime.call(senders[name].flush)
                    took_s += time.perf_counter() - began
                    rates["Outbox, until forwarded"].append(options.count / took_s)
        for sender in senders.values():
            await self.runtime.call(sender.close)
        return {name: turns[1:] for name, turns in rates.items()}

    async def receive_rates(
        self, texts: list[str], folder: Path, options: argparse.Namespace
    ) -> dict[str, list[float]]:
        """Messages received and completed a second. The merged receiver gets each one twice."""
        connect = self.sdk.ServiceBusClient.from_connection_string
        bare, *pair = (connect(text).get_queue_receiver(INBOX) for text in [texts[0], *texts])
        merged = self.library.MergedReceiver(pair, folder / "seen.db")
        senders = [connect(text).get_queue_sender(INBOX) for text in texts]
        call, count = self.runtime.call, options.count * 10
        rates = {}
        for name, receiver, copies in [(BARE_RECEIVER, bare, 1), ("MergedReceiver", merged, 2)]:
            for _ in range(count // RECEIVE_COUNT + 1):
                messages = [ServiceBusMessage(bytes(options.size)) for _ in range(RECEIVE_COUNT)]
                for sender in senders[:copies]:
                    await call(sender.send_messages, messages)
            times: list[float] = []
            while messages := await call(receiver.receive_messages, RECEIVE_COUNT, 2):
                for message in messages:
                    await call(receiver.complete_message, message)
                    times.append(time.perf_counter())
            rates[name] = [(len(times) - 1) / (times[-1] - times[0])]
            await call(receiver.close)
        for sender in senders:
            await call(sender.close)
        return rates

    async def outages(self, brokers: list[Trunkline], size: int) -> dict[str, float]:
        """The seconds that the first send takes once a link has failed."""
        seconds = {}
        for piece, fault, warm in [
            ("PassiveSender", "black_hole", True),
            ("PassiveSender", "black_hole", False),
            ("PassiveSender", "refuse", True),
            ("ActiveSender", "black_hole", True),
        ]:
            with Proxy(brokers[0].port) as proxy:
                texts = proxy.route(brokers[0].connection_string), brokers[1].connection_string
                sender = getattr(self.library, piece)(self.senders(*texts))
                await self.time_sends(sender, 50 if warm else 0, size)
                getattr(proxy, fault)()
                label = f"{piece}, {fault} {'while in use' if warm else 'before connecting'}"
                seconds[label] = await self.time_sends(sender, 1, size)
                proxy.heal()
                await self.runtime.call(sender.close)
        return seconds


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.client", description=__doc__)
    add = parser.add_argument
    add("--turns", type=int, default=30, help="for each sender; default: %(default)s")
    add("--count", type=int, default=200, help="messages in a turn; default: %(default)s")
    add("--size", type=int, default=1024, help="bytes in a body; default: %(default)s")
    add("--folder", type=Path, default=tempfile.gettempdir(), help="on the disk to be measured")
    return parser.parse_args()


@contextlib.contextmanager
def namespaces(parent: Path) -> Iterator[tuple[Path, list[Trunkline]]]:
    with (
        tempfile.TemporaryDirectory(dir=parent, prefix="benchmark-") as folder,
        Trunkline(Path(folder, "a"), [QUEUE, INBOX], []) as first,
        Trunkline(Path(folder, "b"), [QUEUE, INBOX], []) as second,
    ):
        yield Path(folder), [first, second]


def main() -> None:
    options = parse_options()
    for label, value in machine.describe(options.folder).items():
        print(f"{label}: {value}")
    speeds = Table("form", "piece", "messages/s", "ratio to the bare SDK", box=box.MARKDOWN)
    delays = Table("form", "outage", "seconds for the next send", box=box.MARKDOWN)
    forms: list[tuple[str, Form, Any]] = [
        ("sync", Form(THREADS, azure.servicebus, trunkline.client), run),
        ("async", Form(ASYNCIO, azure.servicebus.aio, trunkline.client.aio), asyncio.run),
    ]
    for title, form, drive in forms:
        with namespaces(options.folder) as (folder, brokers):
            texts = [each.connection_string for each in brokers]
            for measure, bare in [(form.send_rates, BARE), (form.receive_rates, BARE_RECEIVER)]:
                rates = drive(measure(texts, folder, options))
                for name, turns in rates.items():
                    ratio = statistics.median(map(operator.truediv, turns, rates[bare]))
                    speeds.add_row(title, name, f"{statistics.median(turns):,.0f}", f"{ratio:.2f}")
            for label, seconds in drive(form.outages(brokers, options.size)).items():
                delays.add_row(title, label, f"{seconds:.3f}")
    Console(width=200).print(speeds, delays)


if __name__ == "__main__":
    main()
