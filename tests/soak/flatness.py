"""The rule by which use of memory, files and disk is flat.

Only a stretch of five minutes or more without a restart is judged. Its first quarter is left for
caches and journals to fill. The median of its last quarter may exceed that of its second by no more
than the gauge's allowance, and the same holds between the last quarters of the first such stretch
and of the last. A leak of less than the allowance in half a stretch goes unseen.
"""

import statistics
from dataclasses import dataclass

JUDGED_S_MIN = 300


@dataclass(frozen=True)
class Gauge:
    name: str
    allowance: float
    per_restart: float = 0  # what a restart may leave behind for a while


MEMORY = Gauge("memory, MiB", 3)
FILES = Gauge("open files", 3)
STORES = Gauge("stores, MiB", 3)
# A body goes within a minute of its message, but within 25 if a restart comes between.
PAYLOADS = Gauge("payloads, MiB", 3, per_restart=7)
# A restart would free a message that is stuck, so the final count alone cannot show one.
WAIT = Gauge("longest wait, s", 15)
GAUGES = [MEMORY, FILES, STORES, PAYLOADS, WAIT]


@dataclass(frozen=True)
class Stretch:
    """From a start of the server to its stop. A sample has a value for each gauge."""

    seconds: float
    samples: list[dict[Gauge, float]]

    def quarter(self, number, gauge):
        count = len(self.samples)
        part = self.samples[count * (number - 1) // 4 : count * number // 4]
        return statistics.median(sample[gauge] for sample in part)


@dataclass(frozen=True)
class Comparison:
    gauge: Gauge
    span: str
    early: float
    late: float
    restarts: int = 0

    @property
    def allowed(self):
        return self.gauge.allowance + self.restarts * self.gauge.per_restart

    @property
    def flat(self):
        return self.late - self.early <= self.allowed


def compare(stretches):
    """Nothing, if no stretch is long enough to judge."""
    long = {n: each for n, each in enumerate(stretches, 1) if each.seconds >= JUDGED_S_MIN}
    comparisons = []
    for gauge in GAUGES:
        ends = {n: stretch.quarter(4, gauge) for n, stretch in long.items()}
        for n, stretch in long.items():
            comparisons.append(
                Comparison(gauge, f"stretch {n}", stretch.quarter(2, gauge), ends[n])
            )
        if len(long) > 1:
            first, last = min(long), max(long)
            span = f"stretch {first} to {last}"
            comparisons.append(Comparison(gauge, span, ends[first], ends[last], last - first))
    return comparisons
