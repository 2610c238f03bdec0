"""One log on standard error, as text or JSON.

An event has a stable dotted name, and its facts are fields:

    _log.warning("store.failed", extra={"store": 2, "reason": str(error)})
"""

import json
import logging
import re
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from queue import SimpleQueue
from typing import TextIO

from trunkline.server.config.settings import LogFormat, LogLevel
from trunkline.servicebus.redaction import without_secrets

_BARE = re.compile(r"[\w./:+-]+", re.ASCII)
_NOT_FIELDS = frozenset(vars(logging.makeLogRecord({})))
_PATIENCE_S = 0.05  # in each second, for all lines together
_EXIT_PATIENCE_S = 5.0
_WAITING_LINES_MAX = 10_000
_WAITING_CHARS_MAX = 8 << 20


def configure_logs(
    log_format: LogFormat = "text", level: LogLevel = "info", fields: dict[str, int] | None = None
) -> None:
    """`fields` are added to every event."""
    handler = _Handler()
    handler.setFormatter(_Formatter(log_format, fields or {}))
    # Libraries log requests, with their headers, at the lower levels.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("trunkline").setLevel(level.upper())
    logging.captureWarnings(True)


class _Handler(logging.Handler):
    """Writes on a thread, so that a full pipe or a slow disk does not stop the event loop.

    The caller waits for its line, unless the thread is behind or slow. Far behind, lines are
    dropped.
    """

    def __init__(self) -> None:
        super().__init__()
        self._stream = _own_stream()
        self._lines: SimpleQueue[tuple[str, threading.Event]] = SimpleQueue()
        self._last_written = threading.Event()
        self._last_written.set()
        self._dropped = 0
        self._chars_put = self._chars_written = 0  # each has one thread that writes it
        self._patience_s = _PATIENCE_S
        self._second = 0
        threading.Thread(target=self._write, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        waiting_chars = self._chars_put - self._chars_written
        if self._lines.qsize() >= _WAITING_LINES_MAX or waiting_chars >= _WAITING_CHARS_MAX:
            self._dropped += 1
            return
        if self._dropped:
            notice = {"msg": "log.dropped", "levelname": "WARNING", "lines": self._dropped}
            self._dropped = 0
            self.emit(logging.makeLogRecord(notice | {"name": __name__}))
        try:
            line = self.format(record)
        except Exception:
            self.handleError(record)
            return
        is_behind, self._last_written = not self._last_written.is_set(), threading.Event()
        self._chars_put += len(line)
        self._lines.put((line, self._last_written))
        if not is_behind:
            self._wait_for_the_line()

    def flush(self) -> None:
        """`logging` calls this at exit."""
        self._last_written.wait(_EXIT_PATIENCE_S)

    def _wait_for_the_line(self) -> None:
        began_s = time.monotonic()
        if int(began_s) != self._second:
            self._second, self._patience_s = int(began_s), _PATIENCE_S
        if self._patience_s > 0:
            self._last_written.wait(self._patience_s)
            self._patience_s -= time.monotonic() - began_s

    def _write(self) -> None:
        while True:
            line, written = self._lines.get()
            with suppress(OSError, ValueError):  # a full disk or a closed stream
                self._stream.write(f"{line}\n")
                self._stream.flush()
            self._chars_written += len(line)
            written.set()


def _own_stream() -> TextIO:
    """A blocked write holds its stream's lock. Starting a worker, and exiting, need `stderr`'s."""
    if sys.stderr is not sys.__stderr__:  # a live display has taken it over
        return sys.stderr
    return open(2, "w", encoding="utf-8", errors="backslashreplace", newline="\n", closefd=False)


class _Formatter(logging.Formatter):
    def __init__(self, log_format: LogFormat, fields: dict[str, int]) -> None:
        super().__init__()
        self._fields = fields
        self._log_format = log_format

    def format(self, record: logging.LogRecord) -> str:
        event: dict[str, object] = {
            "event": record.getMessage(),
            "time": f"{datetime.fromtimestamp(record.created, UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
            "level": record.levelname.lower(),
            "logger": record.name,
            **self._fields,
            **{name: value for name, value in vars(record).items() if name not in _NOT_FIELDS},
        }
        if record.exc_info:
            event["exception"] = self.formatException(record.exc_info)
        event = {name: _redacted(value) for name, value in event.items()}
        return json.dumps(event) if self._log_format == "json" else _as_text(event)


def _redacted(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple):
        return [_redacted(item) for item in value]
    if isinstance(value, dict):
        return {_redacted(str(name)): _redacted(item) for name, item in value.items()}
    return without_secrets(str(value))


def _as_text(event: dict[str, object]) -> str:
    """Values are quoted, so that a user's text can neither forge a line nor steer a terminal."""
    head = f"{event.pop('time')} {event.pop('level'):<7} {_quoted(event.pop('event'))}"
    del event["logger"]
    traceback = str(event.pop("exception", "")).splitlines()
    fields = "".join(f" {name}={_quoted(value)}" for name, value in event.items())
    details = [line if line.isprintable() else json.dumps(line) for line in traceback]
    return "\n    ".join([head + fields, *details])


def _quoted(value: object) -> str:
    return value if isinstance(value, str) and _BARE.fullmatch(value) else json.dumps(value)
