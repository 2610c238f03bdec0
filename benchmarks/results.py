"""Collects each round's figures, and reports their medians and Trunkline's ratio to each peer."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from benchmarks.brokers import Trunkline
from benchmarks.trial import Figures


@dataclass
class Row:
    """One figure of one workload. Its columns are brokers, or cases that the workload names."""

    workload: str
    figure: str
    runs: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    @property
    def medians(self) -> dict[str, float]:
        return {column: statistics.median(values) for column, values in self.runs.items()}

    @property
    def ratios(self) -> dict[str, float]:
        """Trunkline's median divided by each peer's."""
        peers = self.medians
        ours = peers.pop(Trunkline.name, None)
        return {} if ours is None else {peer: ours / theirs for peer, theirs in peers.items()}

    @property
    def cells(self) -> dict[str, float]:
        return self.medians | {f"ratio to {peer}": ratio for peer, ratio in self.ratios.items()}


class Results:
    def __init__(self) -> None:
        self.versions: dict[str, str] = {}
        self._rows: dict[tuple[str, str], Row] = {}

    def add(self, workload: str, broker: str, figures: Figures) -> None:
        for figure, given in figures.items():
            for column, value in (given if isinstance(given, dict) else {broker: given}).items():
                if value is not None:
                    row = self._rows.setdefault((workload, figure), Row(workload, figure))
                    row.runs[column].append(value)

    @property
    def rounds(self) -> int:
        return max((len(values) for row in self.rows() for values in row.runs.values()), default=0)

    def records(self) -> list[dict[str, object]]:
        return [vars(row) | {"medians": row.medians, "ratios": row.ratios} for row in self.rows()]

    def rows(self) -> list[Row]:
        return list(self._rows.values())

    def medians(self, workload: str, figure: str) -> dict[str, float]:
        return self._rows[workload, figure].medians

    def markdown(self) -> str:
        """Rows that have the same first column share a table."""
        tables = defaultdict(list)
        for row in self.rows():
            tables[next(iter(row.runs))].append(row)
        return "\n\n".join(map(_figures_table, tables.values()))


def table(lines: Iterable[Iterable[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _figures_table(rows: list[Row]) -> str:
    columns = list({column: None for row in rows for column in row.cells})
    head = [["workload", "figure", *columns], ["---", "---", *["--:"] * len(columns)]]
    body = [[row.workload, row.figure, *map(_cell, map(row.cells.get, columns))] for row in rows]
    return table(head + body)


def _cell(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"
