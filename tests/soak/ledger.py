"""What the clients were told, and whether what they received agrees with it.

A message's id says how long its body is, and the body repeats the id. Each place has one consumer,
so a delivery that follows a confirmed completion in this ledger also followed it on the wire.
"""

import itertools
import time
from collections import Counter
from contextlib import contextmanager


def body_of(message_id):
    size = int(message_id.rpartition("/")[2])
    return (message_id.encode() * (size // len(message_id) + 1))[:size]


class Ledger:
    def __init__(self):
        self.faults = []
        self.accepted = Counter()  # by place
        self.repeated = 0  # deliveries after a completion that was not confirmed
        self.owed = {}  # (place, id): when it was accepted; the oldest first
        self._sent, self._completed, self._confirmed = set(), set(), set()
        self._numbers = itertools.count()

    def new_ids(self, count, size=1024):
        return [f"{next(self._numbers)}/{size}" for _ in range(count)]

    @contextmanager
    def sending(self, ids, *places):
        """Around a send. If that raises, the messages may arrive, but need not."""
        copies = list(itertools.product(places, ids))
        self._sent.update(copies)
        yield
        self.accepted.update(place for place, _ in copies)
        self.owed |= {copy: time.monotonic() for copy in copies if copy not in self._completed}

    @contextmanager
    def completing(self, place, bodies):
        """Around the completion of (id, body) pairs. If that raises, they may come again."""
        copies = [(place, message_id) for message_id, _ in bodies]
        for copy, (message_id, body) in zip(copies, bodies, strict=True):
            if copy not in self._sent:
                self.faults.append(f"{place} gave {message_id}, which was never sent there")
            elif body != body_of(message_id):
                self.faults.append(f"{place} gave {message_id} with another body")
            elif copy in self._confirmed or copies.count(copy) > 1:
                self.faults.append(f"{place} gave {message_id} again after its completion")
            self.repeated += copy in self._completed
            self._completed.add(copy)
            self.owed.pop(copy, None)
        yield
        self._confirmed.update(copies)

    def longest_wait_s(self, but):
        """Of the messages that are still owed, outside the place `but`."""
        since = next((at for (place, _), at in self.owed.items() if place != but), None)
        return 0 if since is None else time.monotonic() - since

    def close(self):
        self.faults += [f"{place} never gave {message_id}" for place, message_id in self.owed]
