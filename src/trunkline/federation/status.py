"""What each task is doing, for the terminal, Prometheus and the console."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from trunkline.federation.errors import describe
from trunkline.servicebus.task_entities import IN_STEP_S

_log = logging.getLogger(__name__)


class TaskState(StrEnum):
    """In order of concern: a task shows the first that any of its legs is in."""

    RETRYING = "retrying"
    STARTING = "starting"
    RUNNING = "running"
    STANDBY = "standby"  # another runner has this work


@dataclass
class Standing:
    """What has yet to leave a source, and would be stranded if that failed. None is unknown."""

    messages: int | None = None
    seconds: float | None = None  # how long the oldest has waited, or a mirror's oldest change
    remarks: list[str] = field(default_factory=list)  # what a person should know besides
    is_whole: bool = True  # False if the target lacks more than those messages
    ends: tuple[str, Sequence[str]] | None = None  # the source and targets, if not the leg's

    @property
    def in_step(self) -> bool:
        return self.is_whole and self.seconds is not None and self.seconds < IN_STEP_S


class LegStatus:
    def __init__(
        self, task: str, source: str, targets: Sequence[str], hide: Callable[[str], str] = str
    ) -> None:
        self.task = task
        self.source = source
        self.targets = targets
        self.moved = self.dead_lettered = self.dropped = self.errors = 0
        self.backlog: int | None = None
        self.last_error: str | None = None
        self.last_error_at = 0.0
        self.oldest_at: float | None = None  # when the oldest message in hand was enqueued
        self.stalled_at: float | None = None  # stands in for that while nothing can be taken
        self.is_whole = True  # see `Standing`
        self.remarks: Sequence[str] = ()
        self.phase = TaskState.STARTING
        self._failing: dict[object, str] = {}
        self._hide = hide

    @property
    def state(self) -> TaskState:
        return TaskState.RETRYING if self._failing else self.phase

    @property
    def lag_s(self) -> float:
        since = self.oldest_at or self.stalled_at
        return max(0.0, time.time() - since) if since else 0.0

    @property
    def in_step(self) -> bool:
        is_well = self.state in (TaskState.RUNNING, TaskState.STANDBY)
        return is_well and self.is_whole and self.lag_s < IN_STEP_S

    def show(self, standings: Sequence[Standing]) -> None:
        """For a leg whose figures come from the namespaces."""
        known = [each.messages for each in standings if each.messages is not None]
        waited_s = max(each.seconds or 0 for each in standings)
        self.backlog = sum(known) if known else None
        self.oldest_at = time.time() - waited_s if waited_s else None
        self.is_whole = all(each.is_whole for each in standings)
        self.remarks = list(
            dict.fromkeys(self._hide(r) for each in standings for r in each.remarks)
        )

    def failed(self, part: object, error: BaseException, where: str = "") -> None:
        """`part` is whatever failed, and the leg is retrying until it has `recovered`."""
        text = self._hide(f"{where}: {describe(error)}" if where else describe(error))
        if self._failing.get(part) != text:
            fields = {"task": self.task, "source": self.source, "error": text}
            _log.warning("task.failing", extra=fields)
        self._failing[part] = self.last_error = text
        self.last_error_at = time.time()
        self.errors += 1

    def report(self, refusal: BaseException) -> None:
        text = self._hide(describe(refusal))
        fields = {"task": self.task, "source": self.source, "error": text}
        _log.warning("task.refused", extra=fields)

    def recovered(self, part: object) -> None:
        if self._failing.pop(part, None) and not self._failing:
            _log.info("task.recovered", extra={"task": self.task, "source": self.source})

    def forget(self, part: object) -> None:
        self._failing.pop(part, None)


@dataclass(frozen=True)
class TaskStatus:
    name: str
    pattern: str
    legs: Sequence[LegStatus]

    def summary(self) -> dict[str, Any]:
        backlogs = [leg.backlog for leg in self.legs if leg.backlog is not None]
        return {
            "name": self.name,
            "pattern": self.pattern,
            "sources": list(dict.fromkeys(leg.source for leg in self.legs)),
            "targets": list(dict.fromkeys(name for leg in self.legs for name in leg.targets)),
            "state": min((leg.state for leg in self.legs), key=list(TaskState).index).value,
            "in_step": all(leg.in_step for leg in self.legs),
            "backlog": sum(backlogs) if backlogs else None,
            "lag_s": round(max(leg.lag_s for leg in self.legs), 1),
            "moved": sum(leg.moved for leg in self.legs),
            "dead_lettered": sum(leg.dead_lettered for leg in self.legs),
            "remarks": [remark for leg in self.legs for remark in leg.remarks],
            "last_error": max(self.legs, key=lambda leg: leg.last_error_at).last_error,
        }
