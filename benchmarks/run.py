"""Runs workloads round after round, with the brokers in turn."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import machine
from benchmarks.artemis import Artemis
from benchmarks.brokers import Baseline, Broker, RabbitMQ, Trunkline
from benchmarks.generator import Generator
from benchmarks.results import Results
from benchmarks.trial import Figures, Trial
from benchmarks.workloads import WORKLOADS

PEERS = {RabbitMQ.name: RabbitMQ, Artemis.name: Artemis}
BROKERS = (Trunkline.name, *PEERS)
WARM_UP_QUEUE = "warm-up"


@dataclass(frozen=True)
class Plan:
    workloads: Sequence[str]
    rounds: int = 3
    brokers: Sequence[str] = BROKERS
    baseline: Path | None = None  # the virtual environment of another install, as one more peer
    count: int | None = None  # in place of each workload's own
    warm_up: int = 100_000
    sync_delay_ms: float = 0
    serve_args: Sequence[str] = ()


class Run:
    def __init__(self, plan: Plan, generator: Generator, folder: Path, scale: float) -> None:
        self._plan = plan
        self._results = Results()
        versions = self._results.versions
        self._base = Trial(
            generator, folder, 0, scale, plan.serve_args, versions, baseline=plan.baseline
        )

    def measure(self) -> Results:
        plan = self._plan
        compared = [name for name in plan.workloads if WORKLOADS[name].compared]
        alone = [name for name in plan.workloads if name not in compared]
        brokers = [*plan.brokers, *([Baseline.name] if plan.baseline else [])]
        with machine.slower_syncs(plan.sync_delay_ms):
            for _ in range(plan.rounds):
                for broker in brokers if compared else ():
                    self._sit(broker, compared)
                for name in alone if Trunkline.name in plan.brokers else ():
                    self._record(name, Trunkline.name, WORKLOADS[name].measure(self._trial(name)))
        return self._results

    def _sit(self, broker_name: str, workloads: list[str]) -> None:
        base = self._base
        with (
            base.scratch() as folder,
            self._broker(broker_name, folder, [WARM_UP_QUEUE, *workloads]) as broker,
        ):
            base.versions[broker.name] = broker.version
            # Both peers compile their code as it runs, and a cold one would flatter us.
            if self._plan.warm_up:
                base.load(broker, WARM_UP_QUEUE, count=base.scaled(self._plan.warm_up))
            for name in workloads:
                trial = replace(self._trial(name), queue=name)
                self._record(name, broker.name, WORKLOADS[name].measure(trial, broker))

    def _broker(self, name: str, folder: Path, queues: list[str]) -> Broker:
        if name in PEERS:
            return PEERS[name](folder, queues)
        if name == Baseline.name and self._plan.baseline:
            return Baseline(folder, queues, self._plan.serve_args, self._plan.baseline)
        return Trunkline(folder, queues, self._plan.serve_args)

    def _trial(self, workload: str) -> Trial:
        count = self._plan.count or WORKLOADS[workload].count
        return replace(self._base, count=self._base.scaled(count))

    def _record(self, workload: str, broker: str, figures: Figures) -> None:
        print(f"{broker}, {workload}: {figures}", file=sys.stderr)
        self._results.add(workload, broker, figures)
