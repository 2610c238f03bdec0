"""What each of Trunkline's features costs."""

import uvloop

from benchmarks.driver import driving
from benchmarks.trial import QUEUE, Figures, Trial, Value, rates, ratio, side_by_side
from tests.support.operator import Operator


def settle_second(trial: Trial) -> Figures:
    """As throughput, with the broker confirming each completion, as in peek-lock."""
    with trial.trunkline(QUEUE) as server:
        plain = trial.load(server, window=1000)
        report = trial.load(server, window=1000, settle="second")
    if report["settle"] != "second":
        raise RuntimeError("The server fell back to settling first")
    return _without_and_with(rates(plain), rates(report))


def partitioned(trial: Trial) -> Figures:
    """As throughput and latency, on a plain queue and on a partitioned one."""

    def case(partitioning: bool) -> dict[str, Value]:
        with trial.trunkline() as server:
            server.create_queue(QUEUE, enable_partitioning=partitioning)
            busy = trial.load(server, window=1000)
            lone = trial.load(server, window=1, count=trial.count // 100 + 1)
        return {"msg/s": busy["msg_per_s"], "one in flight, p50 ms": lone["e2e_p50_ms"]}

    return _without_and_with(case(False), case(True))


def keep_completed(trial: Trial) -> Figures:
    """As throughput, with completed messages kept: while there is room, and at their size limit."""

    def cpu_us(**settings: int) -> Value:
        with trial.trunkline(QUEUE) as server:
            Operator(server).call("PATCH", "entity", entity=QUEUE, settings=settings)
            per_cpu_s: Value = trial.load(server, window=1000)["msg_per_broker_cpu_s"]
        return ratio(1e6, per_cpu_s)

    plain, day_ms = cpu_us(), 86_400_000
    tenth_mb = trial.count * trial.generator.body_bytes // 10 >> 20
    cases = {
        "CPU µs a message": cpu_us(keep_completed_ms=day_ms),
        "the same, at the limit": cpu_us(keep_completed_ms=day_ms, keep_completed_mb=tenth_mb + 1),
    }
    return _without_and_with(dict.fromkeys(cases, plain), cases)


def tls(trial: Trial) -> Figures:
    """One queue in plain text, and over TLS."""

    async def case(encrypted: bool) -> dict[str, Value]:
        async with driving(trial, encrypted) as driver:
            pair = await driver.pair(await driver.connect(), await driver.queue(QUEUE))
            return await driver.cost([pair], batch=500)

    return _without_and_with(uvloop.run(case(False)), uvloop.run(case(True)))


def sessions(trial: Trial) -> Figures:
    """100 queues with a receiver each, and 100 sessions of one queue with a receiver each."""

    async def case(in_sessions: bool) -> dict[str, Value]:
        # The sessions share a store, and so its commits. The queues must too.
        async with driving(trial, serve_args=["--stores", "1"]) as driver:
            bus = await driver.connect()
            if in_sessions:
                await driver.queue(QUEUE, requires_session=True)
                pairs = [await driver.pair(bus, QUEUE, f"s{n}") for n in range(100)]
            else:
                pairs = [await driver.pair(bus, queue) for queue in await driver.queues(100)]
            return await driver.cost(pairs, batch=50)

    return _without_and_with(uvloop.run(case(False)), uvloop.run(case(True)))


def _without_and_with(plain: dict[str, Value], featured: dict[str, Value]) -> Figures:
    return side_by_side(**{"without": plain, "with": featured})
