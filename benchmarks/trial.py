"""One workload's turn on one broker."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.brokers import Broker, Trunkline
from benchmarks.generator import Generator

Figures = dict[str, float | None]  # None: the run was too short to tell


@dataclass(frozen=True)
class Trial:
    generator: Generator
    broker: Broker
    queue: str
    count: int

    @property
    def server(self) -> Trunkline:
        assert isinstance(self.broker, Trunkline)
        return self.broker

    def load(self, queue: str | None = None, **options: int | str) -> dict[str, Any]:
        return self.generator.run(self.broker, queue or self.queue, count=self.count, **options)


@dataclass(frozen=True)
class Workload:
    measure: Callable[[Trial], Figures]
    count: int
    alone: bool = False  # only Trunkline runs it, on a server that has done nothing else
