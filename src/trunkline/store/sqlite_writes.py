"""One commit's changes as a few SQLite statements, each of many rows."""

import json
from functools import cache
from typing import Any, Final

from trunkline.broker import lanes
from trunkline.broker.records import Changes
from trunkline.store.rows import COPY_COLUMNS, body_checksum, copy_row, runs
from trunkline.store.sqlite_checksums import plain_checksum, sealed

Statement = tuple[str, Any]

# Each statement size is prepared once and kept, so there are few sizes.
_ROW_COUNTS: Final = (256, 64, 16, 4, 1)
_ROW_BYTES: Final = 128

_ADD_BODIES: Final = "INSERT INTO bodies (id, checksum, data)"
_ADD_PLAIN_COPIES: Final = "INSERT INTO copies (lane, sequence, body, size, enqueued_ms, checksum)"
_ADD_COPIES: Final = f"INSERT INTO copies ({COPY_COLUMNS}, checksum)"
_SET_TALLIES: Final = "REPLACE INTO tallies"
_SET_SEEN: Final = "REPLACE INTO seen (partition_id, key, subject, until_ms)"
_REMOVE_COPY_RANGE: Final = "DELETE FROM copies WHERE lane = ? AND sequence BETWEEN ? AND ?"
_REMOVE_COPIES: Final = """
    DELETE FROM copies WHERE lane = ? AND sequence IN (SELECT value FROM json_each(?))"""
_FREE_BODY_RANGE: Final = "DELETE FROM bodies WHERE id BETWEEN ? AND ?"
_FREE_BODIES: Final = "DELETE FROM bodies WHERE id IN (SELECT value FROM json_each(?))"
_FREE_SHARED_BODIES: Final = f"""{_FREE_BODIES}
    AND NOT EXISTS (SELECT 1 FROM copies WHERE shared AND body = bodies.id)"""
_SET_SESSION_STATE: Final = "REPLACE INTO session_states VALUES (?, ?, ?, ?, ?)"
_CLEAR_SESSION_STATE: Final = "DELETE FROM session_states WHERE partition_id = ? AND session = ?"
_SET_MARK: Final = "REPLACE INTO marks VALUES (?, ?, ?)"
_DROP_TALLIES: Final = "DELETE FROM tallies WHERE lane >= ? AND lane < ?"
_DROP_SESSION_STATES: Final = "DELETE FROM session_states WHERE partition_id = ?"


def statements_for(changes: Changes) -> list[Statement]:
    """Deletions go first, so that a page that is emptied and filled again is written once."""
    statements: list[Statement] = []
    for lane, sequences in changes.removed.items():
        ranges = runs(sequences)
        if len(ranges) == 1:
            statements.append((_REMOVE_COPY_RANGE, (lane, *ranges[0])))
        else:
            statements.append((_REMOVE_COPIES, (lane, json.dumps(sequences))))

    ranges = runs(changes.freed)
    if len(ranges) == 1:
        statements.append((_FREE_BODY_RANGE, ranges[0]))
    elif ranges:
        statements.append((_FREE_BODIES, (json.dumps(changes.freed),)))
    bodies = changes.bodies
    if bodies and ranges and ranges[-1][1] >= bodies[0][0]:  # some came and went in this batch
        freed = set(changes.freed)
        bodies = [body for body in bodies if body[0] not in freed]

    values: list[Any] = []
    for body_id, data in bodies:
        values.append(body_id)
        values.append(body_checksum(body_id, data))
        values.append(data)
    _insert(statements, _ADD_BODIES, 3, values)
    _add_copies(statements, changes)
    if changes.freed_shared:
        statements.append((_FREE_SHARED_BODIES, (json.dumps(changes.freed_shared),)))

    _add_bookkeeping(statements, changes)
    return statements


def size_of(changes: Changes) -> int:
    """Roughly how many bytes the changes write."""
    rows = len(changes.added) + len(changes.freed) + len(changes.freed_shared) + len(changes.seen)
    return _ROW_BYTES * rows + sum([len(data) for _, data in changes.bodies])


def _add_copies(statements: list[Statement], changes: Changes) -> None:
    plain: list[Any] = []
    full: list[Any] = []
    for copy in changes.added:
        if copy.is_plain():
            plain.append(copy.lane)
            plain.append(copy.sequence)
            plain.append(copy.body_id)
            plain.append(copy.size)
            plain.append(copy.enqueued_ms)
            plain.append(
                plain_checksum(copy.lane, copy.sequence, copy.body_id, copy.size, copy.enqueued_ms)
            )
        else:
            full.extend(sealed(*copy_row(copy)))
    _insert(statements, _ADD_PLAIN_COPIES, 6, plain)
    _insert(statements, _ADD_COPIES, 16, full)


def _add_bookkeeping(statements: list[Statement], changes: Changes) -> None:
    values: list[Any] = []
    for t in changes.tallies:
        values += sealed(t.lane, t.messages, t.size, t.last_sequence, t.accessed_ms)
    _insert(statements, _SET_TALLIES, 6, values)

    values = []
    for (partition, key, subject), until_ms in changes.seen.items():
        values += (partition, key, subject, until_ms)
    _insert(statements, _SET_SEEN, 4, values)

    for (partition, session), (state, updated_ms) in changes.session_states.items():
        if state is None:
            statements.append((_CLEAR_SESSION_STATE, (partition, session)))
        else:
            statements.append((_SET_SESSION_STATE, sealed(partition, session, updated_ms, state)))
    for source_store, mark in changes.marks.items():
        statements.append((_SET_MARK, sealed(source_store, mark)))
    for partition in changes.dropped:
        bounds = (lanes.first_lane(partition), lanes.first_lane(partition + 1))
        statements.append((_DROP_TALLIES, bounds))
        statements.append((_DROP_SESSION_STATES, (partition,)))


def _insert(statements: list[Statement], head: str, width: int, values: list[Any]) -> None:
    start = 0
    for row_count in _ROW_COUNTS:
        length = row_count * width
        while len(values) - start >= length:
            statements.append((_with_rows(head, width, row_count), values[start : start + length]))
            start += length


@cache
def _with_rows(head: str, width: int, row_count: int) -> str:
    row = f"({', '.join(['?'] * width)})"
    return f"{head} VALUES {', '.join([row] * row_count)}"
