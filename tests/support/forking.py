"""Starts `trunkline` as a fork of a process that has already imported it.

Importing is nine tenths of what a start costs. A fork is as real a process as any other: it has its
own id, environment and files, and it can be signalled and killed.
"""

import gc
import multiprocessing
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

import trunkline
from trunkline.cli.main import COMMANDS, main

# There is one such process for all tests, so this is the only list of what it imports.
_PRELOAD = [
    __name__,
    "tests.claims.crashing",
    "trunkline.cli.app",
    "trunkline.federation.runner",
    "trunkline.gateway.tls_identity",
    "trunkline.server.config.toml",
    "trunkline.server.http_side",
    "trunkline.server.process",
    *(command.partition(":")[0] for command in COMMANDS.values()),
]
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(_PRELOAD)
# A start polls every child, and an exit status that two threads read at once is lost.
_polling = threading.Lock()


class Fork:
    """As much of `subprocess.Popen` as the tests use. Output is appended to the named files.

    `constants` are set before it begins, as in `{"package.module.PAUSE_S": 0}`.
    """

    def __init__(self, args, env, stdout, stderr, constants=None):
        self.args = args
        given = args, env, stdout, stderr, constants or {}
        self._child = processes.Process(target=_run, args=given, daemon=True)
        with _polling:
            self._child.start()
        self.pid = self._child.pid

    def poll(self):
        with _polling:
            return self._child.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if not wait([self._child.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run(args, env, timeout):
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        process = Fork(args, env, *outputs)
        try:
            status = process.wait(timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(args, status, *(each.read_text() for each in outputs))


def _run(args, env, stdout, stderr, constants):
    gc.freeze()  # or the first collection would copy every page
    for name, value in constants.items():
        module, _, constant = name.rpartition(".")
        setattr(pkgutil.resolve_name(module), constant, value)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate((stdout, stderr), 1):
        with open(path, "ab") as file:
            os.dup2(file.fileno(), number)
    sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    sys.argv = [str(Path(trunkline.__file__).with_name("__main__.py")), *args]
    main()
