"""The client library's pieces against the bare SDK, on two real namespaces.

The senders take short turns, so that a change in the machine's speed falls on all of them.
"""

import asyncio
import operator
import statistics
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import azure.servicebus
import azure.servicebus.aio
from azure.servicebus import ServiceBusMessage

import trunkline.client
import trunkline.client.aio
from benchmarks.brokers import Trunkline
from benchmarks.trial import QUEUE, Figures, Trial
from tests.support.proxy import Proxy
from trunkline.client.runtime import ASYNCIO, THREADS, Runtime, run

BARE = "bare SDK"
TURNS = 30
RECEIVE_COUNT = 50


@dataclass(frozen=True)
class Form:
    """The sync or the async SDK and library, driven by the same coroutines."""

    runtime: Runtime
    sdk: Any
    library: Any
    drive: Callable[..., Any]

    def senders(self, *connection_strings: str) -> list[Any]:
        connect = self.sdk.ServiceBusClient.from_connection_string
        return [connect(text).get_queue_sender(QUEUE) for text in connection_strings]

    async def time_sends(self, sender: Any, count: int, size: int) -> float:
        body = bytes(size)
        began = time.perf_counter()
        for _ in range(count):
            await self.runtime.call(sender.send_messages, ServiceBusMessage(body))
        return time.perf_counter() - began

    async def sends(self, trial: Trial, servers: list[Trunkline]) -> dict[str, float]:
        texts = [server.connection_string for server in servers]
        count, outbox = trial.count // TURNS + 1, servers[0].folder.with_name("outbox.db")
        senders = {
            BARE: self.senders(texts[0])[0],
            "PassiveSender": self.library.PassiveSender(self.senders(*texts)),
            "ActiveSender": self.library.ActiveSender(self.senders(*texts), min_accepts=2),
            "Outbox": self.library.Outbox(self.senders(texts[0])[0], outbox),
        }
        rates = defaultdict(list)
        for turn in range(-1, TURNS):  # The first opens the links.
            for name in sorted(senders, reverse=turn % 2 == 0):
                took_s = await self.time_sends(senders[name], count, trial.generator.body_bytes)
                rates[name].append(count / took_s)
                if name == "Outbox":
                    began = time.perf_counter()
                    await self.runtime.call(senders[name].flush)
                    took_s += time.perf_counter() - began
                    rates["Outbox, until forwarded"].append(count / took_s)
        for sender in senders.values():
            await self.runtime.call(sender.close)
        return _beside_the_bare_sdk({name: turns[1:] for name, turns in rates.items()})

    async def receives(self, trial: Trial, servers: list[Trunkline]) -> dict[str, float]:
        texts = [server.connection_string for server in servers]
        connect = self.sdk.ServiceBusClient.from_connection_string
        bare, *pair = (connect(text).get_queue_receiver(QUEUE) for text in [texts[0], *texts])
        merged = self.library.MergedReceiver(pair, servers[0].folder.with_name("seen.db"))
        senders = self.senders(*texts)
        call, count = self.runtime.call, trial.count
        rates = {}
        for name, receiver, copies in [(BARE, bare, 1), ("MergedReceiver", merged, 2)]:
            for _ in range(count // RECEIVE_COUNT + 1):
                messages = [
                    ServiceBusMessage(bytes(trial.generator.body_bytes))
                    for _ in range(RECEIVE_COUNT)
                ]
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
        return _beside_the_bare_sdk(rates)

    async def outages(self, trial: Trial, servers: list[Trunkline]) -> dict[str, float]:
        seconds, size = {}, trial.generator.body_bytes
        for piece, fault, warm in [
            ("PassiveSender", "black_hole", True),
            ("PassiveSender", "black_hole", False),
            ("PassiveSender", "refuse", True),
            ("ActiveSender", "black_hole", True),
        ]:
            with Proxy(servers[0].port) as proxy:
                texts = proxy.route(servers[0].connection_string), servers[1].connection_string
                sender = getattr(self.library, piece)(self.senders(*texts))
                await self.time_sends(sender, 50 if warm else 0, size)
                getattr(proxy, fault)()
                label = f"{piece}, {fault} {'while in use' if warm else 'before connecting'}, s"
                seconds[label] = await self.time_sends(sender, 1, size)
                proxy.heal()
                await self.runtime.call(sender.close)
        return seconds


FORMS = {
    "sync": Form(THREADS, azure.servicebus, trunkline.client, run),
    "async": Form(ASYNCIO, azure.servicebus.aio, trunkline.client.aio, asyncio.run),
}


def send(trial: Trial) -> Figures:
    """Single sends through each of the library's senders, in turns with the bare SDK."""
    return _in_each_form(trial, Form.sends)


def receive(trial: Trial) -> Figures:
    """Receiving and completing through a MergedReceiver, which gets each message twice."""
    return _in_each_form(trial, Form.receives)


def outage(trial: Trial) -> Figures:
    """The seconds that the library's first send takes once a link has failed."""
    return _in_each_form(trial, Form.outages)


def _in_each_form(trial: Trial, measure: Callable[..., Awaitable[dict[str, float]]]) -> Figures:
    figures: dict[str, Any] = defaultdict(dict)
    for column, form in FORMS.items():
        with trial.trunkline(QUEUE) as first, trial.trunkline(QUEUE) as second:
            for name, value in form.drive(measure(form, trial, [first, second])).items():
                figures[name][column] = value
    return figures


def _beside_the_bare_sdk(rates: dict[str, list[float]]) -> dict[str, float]:
    """`rates` has each turn's."""
    bare = rates.pop(BARE)
    return {f"{BARE}, msg/s": statistics.median(bare)} | {
        f"{name}, ratio to the {BARE}": statistics.median(map(operator.truediv, turns, bare))
        for name, turns in rates.items()
    }
