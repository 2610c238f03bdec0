"""Logging refused sign-ins and rights, so slowly that a flood of them cannot fill a disk.

Each minute has a number of lines, of which one address gets only a part, so a flood from there
hides nobody else. What is left out is counted.
"""

import asyncio
import logging
from collections import Counter

LINES_MAX = 200
LINES_FOR_EACH_ADDRESS_MAX = 20
PERIOD_S = 60.0
_CHARS_MAX = 500  # a reason may quote a path

_log = logging.getLogger(__name__)


class RefusalLog:
    def __init__(self, period_s: float = PERIOD_S) -> None:
        self._period_s = period_s
        self._logged: set[tuple[str, str | None, str]] = set()
        self._lines: Counter[str] = Counter()
        self._omitted = 0

    def note(self, event: str, address: str, who: str | None, reason: str) -> None:
        """A repeat within the period is left out."""
        who, reason = who and who[:_CHARS_MAX], reason[:_CHARS_MAX]
        if not self._logged:
            asyncio.get_running_loop().call_later(self._period_s, self._end_period)
        if (
            (address, who, reason) in self._logged
            or self._lines[address] >= LINES_FOR_EACH_ADDRESS_MAX
            or len(self._logged) >= LINES_MAX
        ):
            self._omitted += 1
            return
        self._logged.add((address, who, reason))
        self._lines[address] += 1
        _log.warning(event, extra={"peer": address, "who": who, "reason": reason})

    def _end_period(self) -> None:
        if self._omitted:
            _log.warning("access.refusals_omitted", extra={"count": self._omitted})
        self._logged, self._lines, self._omitted = set(), Counter(), 0
