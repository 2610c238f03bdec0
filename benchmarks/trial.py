"""One turn of one workload: what it is given, and what it gives back."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.brokers import Broker, Trunkline
from benchmarks.generator import Generator

# A figure is the broker's own, or has a value for each of several columns.
Value = float | None  # None: the run was too short to tell
Figures = dict[str, Value | dict[str, Value]]

QUEUE = "queue"
RUN_ID = 7  # ties a drain to its fill


@dataclass(frozen=True)
class Trial:
    generator: Generator
    folder: Path  # on the disk to be measured
    count: int  # already scaled
    scale: float
    serve_args: Sequence[str]
    versions: dict[str, str]  # of the programs that were started, for the report
    queue: str = QUEUE
    baseline: Path | None = None  # as in the plan

    def scaled(self, size: int) -> int:
        return max(1, round(size * self.scale))

    def load(
        self, broker: Broker, queue: str | None = None, **options: int | str
    ) -> dict[str, Any]:
        return self.generator.run(broker, queue or self.queue, **{"count": self.count} | options)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.folder, prefix="benchmark-") as folder:
            yield Path(folder)

    @contextmanager
    def trunkline(self, *queues: str, serve_args: Sequence[str] = ()) -> Iterator[Trunkline]:
        """A server that has done nothing else."""
        with (
            self.scratch() as folder,
            Trunkline(folder, queues, [*serve_args, *self.serve_args]) as server,
        ):
            yield server


@dataclass(frozen=True)
class Workload:
    """`measure` takes a Trial, and a broker if `compared`. Otherwise it starts what it needs."""

    measure: Callable[..., Figures]
    count: int
    compared: bool = False


def rates(report: dict[str, Any]) -> Figures:
    return {"msg/s": report["msg_per_s"], "msg per CPU-second": report["msg_per_broker_cpu_s"]}


def side_by_side(**cases: dict[str, Value]) -> Figures:
    """Two cases' figures as two columns, and a third with the second divided by the first."""
    (left, first), (right, second) = cases.items()
    return {
        name: {left: first[name], right: second[name], "ratio": ratio(second[name], first[name])}
        for name in first
    }


def ratio(value: Value, other: Value) -> Value:
    return value / other if value and other else None
