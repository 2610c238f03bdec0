"""A third party's server program, run on loopback for the length of a test."""

import socket
import subprocess
import tempfile
import time
import warnings

START_TIMEOUT_S = 90


class LoopbackServer:
    """Runs `command`, and counts as started once all of `ports` accept a connection."""

    def __init__(self, command, ports):
        self._command = [str(part) for part in command]
        self._ports = ports
        self._process = None

    def start(self):
        with tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(
                self._command, stdout=log, stderr=log, cwd=tempfile.gettempdir()
            )
            deadline = time.monotonic() + START_TIMEOUT_S
            while not all(map(_accepts, self._ports)):
                if self._process.poll() is not None or time.monotonic() > deadline:
                    self.stop()
                    log.seek(0)
                    raise RuntimeError(f"{self._command} did not start:\n{log.read().decode()}")
                time.sleep(0.05)
        return self

    def revive(self):
        """Starts it again, empty, if it has stopped answering."""
        if not all(map(_accepts, self._ports)):
            warnings.warn(f"{self._command[0]} had stopped, and is started again", stacklevel=2)
            self.stop()
            self.start()

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
