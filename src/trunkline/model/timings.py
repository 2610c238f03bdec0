"""How long something took each time, as a histogram."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Final

BOUNDS_S: Final = (
    *(0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05),
    *(0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0),
)


@dataclass
class Timings:
    # Up to each bound and above the one before it. The last count is for all that took longer.
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS_S) + 1))
    total_s: float = 0.0

    def add(self, took_s: float) -> None:
        self.counts[bisect_left(BOUNDS_S, took_s)] += 1
        self.total_s += took_s

    def copy(self) -> "Timings":
        return Timings(list(self.counts), self.total_s)

    def since(self, earlier: "Timings") -> "Timings":
        counts = [now - then for now, then in zip(self.counts, earlier.counts, strict=True)]
        return Timings(counts, self.total_s - earlier.total_s)
