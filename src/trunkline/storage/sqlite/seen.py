"""Duplicate history, in levels of growing size.

Message ids are mostly random. In one large table each new id would dirty a page of its own. So new
rows go to a small table. When a level is over its size, a run of neighbouring rows moves to the
next, where they share pages, and the next run begins where this one ended. An id then costs a few
hundred bytes of writing for each level, and a lookup asks each level that has rows.

For the same reason there is no index by time. The first level is searched whole for outdated rows,
and each of the others is swept from end to end once a fair share of it is outdated.
"""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from itertools import compress
from typing import Any, Final

from trunkline.storage.sqlite.bodies import Query
from trunkline.storage.sqlite.checksums import is_whole, sealed

TABLES: Final = ("seen", "seen_1", "seen_2", "seen_3", "seen_4")  # the newest first
ROWS_MAX = (2048, 16_384, 131_072, 1_048_576)  # the last level has no limit
RUN_ROWS_MIN = 512

_KEY: Final = "(partition_id, key, subject)"
_RUN: Final = f"{_KEY} > (?, ?, ?) AND {_KEY} <= (?, ?, ?)"
_START: Final = [-1, "", 0]
_END: Final = [(1 << 63) - 1, "", 0]
_OCCUPIED: Final = "SELECT " + ", ".join(
    f"EXISTS (SELECT 1 FROM {table} WHERE partition_id = ?1)" for table in TABLES
)
_LOOK_UP: Final = """SELECT key, subject FROM {}
    WHERE partition_id = ?1 AND key IN (SELECT value FROM json_each(?2)) AND until_ms > ?3"""
_FIRST_OF_EACH: Final = " UNION ALL ".join(
    f"""SELECT * FROM (SELECT key, until_ms FROM {table}
        WHERE partition_id = ?1 AND key > ?2 AND subject = 0 ORDER BY key LIMIT ?3)"""
    for table in TABLES
)
_FORGET_NEWEST: Final = f"""
    DELETE FROM seen WHERE {_KEY} IN
        (SELECT partition_id, key, subject FROM seen WHERE until_ms <= ? LIMIT ?)"""


@dataclass
class _Level:
    """A row of `seen_levels`."""

    level: int
    rows: int  # not kept for the first level, where that would be another page in each commit
    moved_to: str  # a key, as JSON: where the last run ended
    swept_to: str
    sweep_ms: int | None  # when to sweep, or to go on with a sweep; None for an empty level
    kept: int  # the rows that this sweep has left so far
    kept_until_s: int  # the sum of their times

    @property
    def table(self) -> str:
        return TABLES[self.level]

    def save(self, query: Query) -> None:
        query("REPLACE INTO seen_levels VALUES (?, ?, ?, ?, ?, ?, ?, ?)", sealed(*astuple(self)))


def look_up(query: Query, partition: int, keys: Sequence[str], now_ms: int) -> list[Any]:
    """SQLite sorts the keys for each table that it is asked about, even an empty one."""
    tables = compress(TABLES, query(_OCCUPIED, (partition,))[0])
    statement = " UNION ".join(map(_LOOK_UP.format, tables))
    return query(statement, (partition, json.dumps(keys), now_ms)) if statement else []


def in_order(query: Query, partition: int, after: str, limit: int) -> list[Any]:
    sql = f"SELECT key, max(until_ms) FROM ({_FIRST_OF_EACH}) GROUP BY key ORDER BY key LIMIT ?3"
    return query(sql, (partition, after, limit))


def make_room(query: Query) -> None:
    """After rows were added to the first level. The work is in proportion to their number."""
    rows = query("SELECT count(*) FROM seen", ())[0][0]
    if rows < ROWS_MAX[0] + RUN_ROWS_MIN:
        return
    levels = _levels(query)
    levels[0].rows = rows
    for level, following, rows_max in zip(levels, levels[1:], ROWS_MAX, strict=False):
        count = min(level.rows - rows_max, rows)
        if count >= RUN_ROWS_MIN:
            moved = _move(query, level, following, count)
            if moved < count:  # the run met the end of the table
                _move(query, level, following, count - moved)
            level.save(query)
            following.save(query)


def next_forget_ms(query: Query) -> int | None:
    times = [level.sweep_ms for level in _levels(query)]
    times.append(query("SELECT min(until_ms) FROM seen", ())[0][0])
    return min((time_ms for time_ms in times if isinstance(time_ms, int)), default=None)


def forget(query: Query, now_ms: int, limit: int) -> None:
    query(_FORGET_NEWEST, (now_ms, limit))
    for level in _levels(query):
        if level.sweep_ms is not None and level.sweep_ms <= now_ms:
            _sweep(query, level, now_ms, limit)
            return


def _levels(query: Query) -> list[_Level]:
    """One without a whole row is counted anew."""
    rows = query("SELECT * FROM seen_levels", ())
    stored = {row[0]: _Level(*row[:-1]) for row in rows if is_whole(row)}
    for number, table in enumerate(TABLES):
        if number not in stored:
            count = query(f"SELECT count(*) FROM {table}", ())[0][0] if number else 0
            stored[number] = _Level(number, count, "", "", 1 if count else None, 0, 0)
    return [stored[number] for number in range(len(TABLES))]


def _move(query: Query, level: _Level, to: _Level, count: int) -> int:
    run, level.moved_to = _next_run(query, level.table, level.moved_to, count)
    rows = f"FROM {level.table} WHERE {_RUN}"
    if to.sweep_ms is None:
        to.sweep_ms = query(f"SELECT min(until_ms) {rows}", run)[0][0]
    added = _changed(query, f"INSERT OR IGNORE INTO {to.table} SELECT * {rows}", run)
    if added < query(f"SELECT count(*) {rows}", run)[0][0]:  # some ids have been used again
        query(f"REPLACE INTO {to.table} SELECT * {rows}", run)
    moved = _changed(query, f"DELETE {rows}", run)
    level.rows -= moved
    to.rows += added
    return moved


def _sweep(query: Query, level: _Level, now_ms: int, limit: int) -> None:
    run, level.swept_to = _next_run(query, level.table, level.swept_to, limit)
    rows = f"FROM {level.table} WHERE {_RUN}"
    level.rows -= _changed(query, f"DELETE {rows} AND until_ms <= ?", [*run, now_ms])
    kept, until_s = query(f"SELECT count(*), total(until_ms / 1000) {rows}", run)[0]
    level.kept += kept
    level.kept_until_s += int(until_s)
    if run[3:] == _END:
        # If the rows end evenly over time, an eighth of them will have by then.
        mean_ms = 1000 * level.kept_until_s // level.kept if level.kept else now_ms
        is_empty = not query(f"SELECT 1 FROM {level.table} LIMIT 1", ())
        level.sweep_ms = None if is_empty else now_ms + 1 + max(mean_ms - now_ms, 0) // 4
        level.kept = level.kept_until_s = 0
    level.save(query)


def _next_run(query: Query, table: str, cursor: str, count: int) -> tuple[list[Any], str]:
    """The bounds of up to `count` rows past the cursor, and the cursor after them."""
    partition, key, subject = json.loads(cursor) if cursor else _START
    last = query(
        f"SELECT partition_id, key, subject FROM {table} WHERE {_KEY} > (?, ?, ?) "
        "ORDER BY 1, 2, 3 LIMIT 1 OFFSET ?",
        (partition, key, subject, count - 1),
    )
    if not last:
        return [partition, key, subject, *_END], ""
    return [partition, key, subject, *last[0]], json.dumps(last[0])


def _changed(query: Query, statement: str, values: Sequence[Any]) -> int:
    query(statement, values)
    count: int = query("SELECT changes()", ())[0][0]
    return count
