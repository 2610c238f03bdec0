"""A `serve --testing` process that hands out one sandbox after another.

It is a process rather than a thread, so that a test's patches, frozen clocks and event loops
cannot reach the broker.
"""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from trunkline.servicebus.connection_string import ConnectionString
from trunkline.servicebus.errors import BusError
from trunkline.testing.sandbox import Sandbox, call

_POLL_S = 0.005
_START_POLLS_MAX = 24_000  # counted, since the caller's clock may be frozen
_STOP_WAIT_S = 30
_KEY_NAME = "test"


class SandboxServer:
    def __init__(self, folder: Path, arguments: Sequence[str] = (), cwd: Path | None = None):
        self._folder = folder
        self._arguments = arguments
        self._cwd = cwd
        self._process: subprocess.Popen[bytes] | None = None
        self._starts = 0

    @property
    def log_file(self) -> Path:
        return self._folder / f"server-{self._starts}.log"

    def sandbox(self) -> Sandbox:
        """An empty namespace with a new key, so that a client left running cannot get in."""
        if self._process is not None:
            try:
                call(self._root, "POST", "/$trunkline/testing/reset")
            except (BusError, OSError):  # the last test ended the server, or changed its root key
                self.stop()
        if self._process is None:
            self._start()
        wanted = {"name": _KEY_NAME, "rights": ["Manage"]}
        key = call(self._root, "POST", "/$trunkline/key", wanted)["primary_key"]
        connection = replace(self._root, key_name=_KEY_NAME, key=key)
        return Sandbox(connection.text(), str(self._data / "ca.pem"))

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            try:
                process.communicate(timeout=_STOP_WAIT_S)  # the end of its input stops it
            finally:
                process.kill()
                process.wait()

    def _start(self) -> None:
        self._starts += 1
        self._data = self._folder / f"data-{self._starts}"
        # -P: a folder of the project under test must not be imported in place of a package.
        command = [sys.executable, "-P", "-m", "trunkline", "serve", "--testing", "--until-eof"]
        command += ["--data", str(self._data), "--host", "127.0.0.1", "--port", "0"]
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("TRUNKLINE_", "NOTIFY_"))
        }
        with self.log_file.open("wb") as log:
            self._process = subprocess.Popen(
                [*command, *self._arguments],
                cwd=self._cwd,
                env=environment | {"EMULATOR_HTTP_PORT": "0"},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        recorded = self._data / "connection-string"  # written when it is ready
        for _ in range(_START_POLLS_MAX):
            with suppress(FileNotFoundError, PermissionError):  # Windows', while it is renamed
                self._root = ConnectionString.parse(recorded.read_text("utf-8"))
                return
            if self._process.poll() is not None:
                break
            time.sleep(_POLL_S)
        self.stop()
        raise RuntimeError(f"Trunkline did not start:\n{self.log_file.read_text('utf-8')}")
