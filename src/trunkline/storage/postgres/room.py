"""Whether a database has room for sends, under a size limit that the operator has stated.

The server cannot say how much disk it has left. `space` measures, and between its
measurements the stores add what they write.
"""

from collections import Counter

# Sends stop here. The rest is for receivers, and for what other nodes write before they notice.
SENDS_SHARE = 0.9
KEEPING_SHARE = 0.8  # kept messages go above this


class Room:
    def __init__(self) -> None:
        self.bytes_max: int | None = None
        self.size = 0
        self.written: Counter[int] = Counter()  # by store, ever
        self.reusable: dict[int, int] = {}  # by store: what vacuum has freed inside its tables
        self.unmeasured = 0

    def note_write(self, store: int, size: int) -> None:
        self.written[store] += size
        self.unmeasured += size
        if store in self.reusable:
            self.reusable[store] -= size

    def is_near_limit(self) -> bool:
        limit = self.bytes_max
        return limit is not None and self.size + self.unmeasured >= SENDS_SHARE * limit

    def wanted(self) -> int:
        """Deleting rows shrinks nothing until `space` rewrites their tables, so all may go."""
        if self.bytes_max is None:
            return 0
        return max(self.size + self.unmeasured - int(KEEPING_SHARE * self.bytes_max), 0)

    def is_low(self, store: int) -> bool:
        """Near the limit, a store may still fill its own tables again, since that adds nothing."""
        if not self.is_near_limit():
            return False
        return self.reusable.get(store, 0) <= 0 or self.size >= (self.bytes_max or 0)
