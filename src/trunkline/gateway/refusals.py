"""Counts the errors that this process has answered clients with, for the metrics."""

from trunkline.servicebus.errors import Fault

# From 0, or Prometheus would not see the first of each as an increase.
counts: dict[Fault, int] = dict.fromkeys(Fault, 0)


def count(fault: Fault) -> None:
    """Call it where a fault is put into a protocol's terms, so that each answer counts once."""
    counts[fault] += 1
