"""Collects each round's figures, and reports their medians and Trunkline's ratio to each peer."""

import statistics
from collections import defaultdict
from dataclasses import dataclass, field

from benchmarks.brokers import Trunkline
from benchmarks.trial import Figures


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

    def rows(self) -> list[Row]:
        return list(self._rows.values())

    def markdown(self) -> str:
        rows = self.rows()
        brokers = list(self.versions)
        peers = [broker for broker in brokers if any(broker in row.ratios for row in rows)]
        headings = [*brokers, *(f"ratio to {peer}" for peer in peers)]
        lines = [["workload", "figure", *headings], ["---", "---", *["--:"] * len(headings)]]
        for row in rows:
            values = [*map(row.medians.get, brokers), *map(row.ratios.get, peers)]
            lines.append([row.workload, row.figure, *map(_cell, values)])
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"
