"""Whatever a client's message is accepted with, every path through a broker can carry it.

The `bus` fixture fails a test in which a broker met an exception.
"""

from contextlib import suppress
from functools import partial
from uuid import UUID

import pytest

from trunkline.amqp import types
from trunkline.amqp.encoder import encode
from trunkline.amqp.message import data_body
from trunkline.amqp.types import Described, Symbol, Timestamp, UInt, ULong
from trunkline.model import operations as commands
from trunkline.model.commands import Verdict
from trunkline.model.messages.incoming import inspect
from trunkline.model.operations import Amendment, MessageState, Selection
from trunkline.routing import scan
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.rule_descriptions import Rule, SqlAction, SqlFilter

LONG_MAX, LONG_MIN, ULONG_MAX = 2**63 - 1, -(2**63), ULong(2**64 - 1)
HEADER, DELIVERY, ANNOTATIONS, PROPERTIES, APPLICATION, FOOTER = 0x70, 0x71, 0x72, 0x73, 0x74, 0x78
TIMES = [Timestamp(LONG_MAX), Timestamp(LONG_MIN), Timestamp(-1), ULONG_MAX, True]
TEXTS = ["", "\0", "é😀", Symbol("a"), "x" * 128]
SPAN, MOMENT = Symbol("com.microsoft:timespan"), Symbol("com.microsoft:datetime-offset")


def nested(depth):
    return [nested(depth - 1)] if depth else None


VALUES = [
    *TIMES,
    *TEXTS,
    b"\xff\0",
    UUID(int=0),
    float("nan"),
    types.Float(float("inf")),
    types.Char("😀"),
    types.Decimal32(b"\x7e\0\0\0"),
    types.Decimal128(bytes.fromhex("5ffe" + "ff" * 14)),
    *[Described(kind, n) for kind in (SPAN, MOMENT) for n in (LONG_MAX, LONG_MIN)],
    Described(Symbol("com.microsoft:uri"), ""),
    Described(None, None),
    {1: 2},
    *map(nested, (1, 29, 30, 31, 32)),
]
ACTION = (
    "SET b = a; SET c = a + ''; SET d = sys.ExpiresAtUtc; SET e = sys.ScheduledEnqueueTimeUtc; "
    "SET f = sys.TimeToLive; SET sys.Label = sys.MessageId; SET sys.SessionId = sys.CorrelationId"
)
SETTABLE = ("TimeToLive", "ScheduledEnqueueTimeUtc", "ContentType", "PartitionKey", "SessionId")


def fields(*pairs):
    return [dict(pairs).get(index) for index in range(13)]


def sections():
    for expiry in TIMES:
        for created in (None, Timestamp(0), *TIMES[:2]):
            for ttl in (None, UInt(2**32 - 1)):
                yield {HEADER: [None, None, ttl], PROPERTIES: fields((8, expiry), (9, created))}
    for value in VALUES:
        yield {APPLICATION: {"a": value, "DeadLetterReason": value}}
        yield {ANNOTATIONS: {Symbol("x-opt-scheduled-enqueue-time"): value}}
        yield {ANNOTATIONS: {Symbol("x-opt-partition-key"): value}}
        yield {code: {Symbol("a"): value} for code in (DELIVERY, ANNOTATIONS, FOOTER)}
        if not isinstance(value, list | dict):
            yield {code: {value: 1} for code in (DELIVERY, ANNOTATIONS, APPLICATION, FOOTER)}
    for value in [*TEXTS, ULONG_MAX, LONG_MIN, b"\xff\0", UUID(int=0)]:
        for index in range(13):
            yield {PROPERTIES: fields((index, value))}
        yield {ANNOTATIONS: {value: 1}}


def accepted():
    messages = []
    for parts in sections():
        data = b"".join(bytes([0, 0x53, code]) + encode(parts[code]) for code in sorted(parts))
        with suppress(BusError):
            messages.append(inspect(data + data_body(b"body")))
    assert len(messages) > 150
    return messages


async def send_all(bus, path):
    for message in accepted():
        with suppress(BusError):
            await bus.at(path).send([message])


async def operate(bus, path, make, states=tuple(MessageState), **selection):
    way = scan.Scan(bus.namespace, bus.namespace.find(path), Selection(list(states), **selection))
    (cursor, _), matched = await way.begin(), 0
    while cursor.next_index() is not None:
        outcome, cursor = await way.advance(cursor, make, scan.PURGING, 1000)
        matched += outcome.matched
    return matched


async def test_through_settlements_and_searches(bus):
    await bus.queue("q", requires_duplicate_detection=True, default_ttl_ms=922_337_203_685_477)
    await send_all(bus, "q")
    await bus.settle("q", await bus.take("q"), Verdict.ABANDON, a=1)
    held = await bus.take("q")
    for delivery, value in zip(held, VALUES, strict=False):
        with suppress(BusError):
            await bus.settle("q", [delivery], Verdict.DEAD_LETTER, DeadLetterReason=value)
    await bus.settle("q", held[len(VALUES) :], Verdict.DEFER)
    assert len(await bus.peek("q")) > 100
    count = partial(commands.CountMatches, by_reason=True, notes_spans=True)
    for sql in ("1 = 1", "a > a", "a + a LIKE a", "sys.ExpiresAtUtc - sys.TimeToLive > a"):
        await operate(bus, "q", commands.Search, sql=sql, text="body")
        await operate(bus, "q", count, sql=sql)


async def test_through_actions_and_forwarding(bus):
    await bus.queue("far", enable_partitioning=True, requires_duplicate_detection=True)
    await bus.topic("t", enable_partitioning=True)
    for number, action in enumerate([ACTION, *[f"SET sys.{each} = a" for each in SETTABLE]]):
        rule = Rule("r", SqlFilter("EXISTS(a)" if number else "1=1"), SqlAction(action))
        forwarded = {"forward_to": "far", "forward_dead_letters_to": "far"}
        await bus.subscription("t", f"onward{number}", rule, **forwarded)
        await bus.subscription("t", f"sessions{number}", rule, requires_session=True)
    await send_all(bus, "t")
    for number in range(len(SETTABLE) + 1):
        await bus.until(f"t/Subscriptions/onward{number}", active=0, dead_letter=0, transfer=0)
        await bus.until(f"t/Subscriptions/sessions{number}", transfer=0)
        assert await bus.peek(f"t/Subscriptions/sessions{number}/$DeadLetterQueue")
    assert len(await bus.take("far")) > 100


@pytest.mark.parametrize("default_ttl_ms", [None, 922_337_203_685_477])
async def test_through_a_redrive_into_a_session_of_another_partition(bus, default_ttl_ms):
    await bus.topic("t", enable_partitioning=True)
    path = await bus.subscription("t", "s", requires_session=True, default_ttl_ms=default_ttl_ms)
    await send_all(bus, "t")
    dead = (await bus.counts(path)).dead_letter
    redrive = partial(commands.Redrive, amendment=Amendment(session="elsewhere"))
    assert await operate(bus, path, redrive, [MessageState.DEAD]) == dead > 150
    await bus.until(path, transfer=0, dead_letter=0)
    assert await bus.take(path, lock=await bus.lock(path, "elsewhere"))
