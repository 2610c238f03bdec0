"""Collects each round's figures, and reports their medians and Trunkline's ratio to each peer."""

import statistics
from collections import defaultdict
from dataclasses import dataclass, field

from rich import box
from rich.table import Table

from benchmarks.brokers import Trunkline
from benchmarks.workloads import Figures


@dataclass
class Row:
    """One figure of one workload, on every broker that gave it."""

    workload: str
    figure: str
    runs: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    @property
    def medians(self) -> dict[str, float]:
        return {broker: statistics.median(values) for broker, values in self.runs.items()}

    @property
    def ratios(self) -> dict[str, float]:
        """Trunkline's median divided by each peer's."""
        peers = self.medians
        ours = peers.pop(Trunkline.name, None)
        return {} if ours is None else {peer: ours / theirs for peer, theirs in peers.items()}


class Results:
    def __init__(self) -> None:
        self.versions: dict[str, str] = {}
        self._rows: dict[tuple[str, str], Row] = {}

    def add(self, workload: str, broker: str, figures: Figures) -> None:
        for figure, value in figures.items():
            if value is not None:
                row = self._rows.setdefault((workload, figure), Row(workload, figure))
                row.runs[broker].append(value)

    def records(self) -> list[dict[str, object]]:
        return [
            vars(row) | {"medians": row.medians, "ratios": row.ratios}
            for row in self._rows.values()
        ]

    def table(self) -> Table:
        rows = self._rows.values()
        brokers = list(self.versions)
        peers = [broker for broker in brokers if any(broker in row.ratios for row in rows)]
        table = Table("workload", "figure", box=box.MARKDOWN)
        for heading in [*brokers, *(f"ratio to {peer}" for peer in peers)]:
            table.add_column(heading, justify="right")
        for row in rows:
            values = [*map(row.medians.get, brokers), *map(row.ratios.get, peers)]
            table.add_row(row.workload, row.figure, *map(_cell, values))
        return table


def _cell(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"
