"""A throwaway PostgreSQL server on loopback. `.ci/install/postgres.sh` installs the programs.

with Postgres() as postgres:
    url = postgres.new_database()
"""

import contextlib
import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

USER = "trunkline"
START_TIMEOUT_S = 90


def program(name):
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}")) or [shutil.which(name)]
    if not found[-1]:
        raise RuntimeError(f"PostgreSQL's {name} is missing: run .ci/install/postgres.sh")
    return str(found[-1])


class Postgres:
    """`settings` are those of postgresql.conf, such as `max_connections=200`."""

    def __init__(self, **settings):
        self.settings = {"shared_buffers": "32MB", **settings}
        self.password = secrets.token_hex(8)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        # PostgreSQL refuses to run as root, and no other user can enter pytest's folders.
        self.folder = Path(tempfile.mkdtemp(prefix="trunkline-postgres-"))
        self.data = self.folder / "data"
        self.log = self.folder / "log"
        self._account = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}
        if self._account:
            shutil.chown(self.folder, **self._account)
        self._process = None
        self._numbers = itertools.count(1)

    @property
    def pid(self):
        return self._process.pid

    def url(self, database="postgres"):
        return f"postgresql://{USER}:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """Creates an empty database and returns its URL."""
        name = f"test_{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name}")
        return self.url(name)

    def sql(self, statement, database="postgres"):
        """Runs a statement and returns what it printed, one row to a line."""
        return self.run("psql", "-XAtq", "-c", statement, self.url(database)).strip()

    def run(self, name, *arguments):
        """Runs one of PostgreSQL's programs as the user who owns the data."""
        done = subprocess.run(
            [program(name), *map(str, arguments)],
            capture_output=True,
            text=True,
            cwd=self.folder,
            **self._account,
        )
        if done.returncode:
            raise RuntimeError(f"{name} failed: {done.stderr or done.stdout}")
        return done.stdout

    def start(self):
        if not self.data.exists():
            self._initialize()
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            **self.settings,
        }
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [program("postgres"), "-D", self.data]
                + [f"--{name}={value}" for name, value in settings.items()],
                stdout=log,
                stderr=log,
                cwd=self.folder,
                **self._account,
            )
        self._await_ready()
        return self

    def stop(self):
        """Shuts down cleanly, ending the open sessions."""
        self._end(signal.SIGINT)

    def kill(self):
        """Ends every process of the server with no checkpoint: the next start must recover."""
        self._end(signal.SIGQUIT)

    def restart(self):
        self.stop()
        return self.start()

    def close(self):
        """Ends the server and removes its data."""
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def _initialize(self):
        password_file = self.folder / "password"
        password_file.write_text(self.password)
        password_file.chmod(0o644)
        self.run(
            "initdb",
            *("--pgdata", self.data, "--username", USER, "--pwfile", password_file),
            *("--auth", "scram-sha-256", "--encoding", "UTF8", "--locale", "C", "--no-sync"),
        )

    def _await_ready(self):
        deadline = time.monotonic() + START_TIMEOUT_S
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(RuntimeError):
                self.run("pg_isready", "--dbname", self.url())
                return
            time.sleep(0.05)
        raise RuntimeError(f"PostgreSQL did not start:\n{self.log.read_text()}")

    def _end(self, how):
        if self._process:
            self._process.send_signal(how)
            self._process.wait()
            self._process = None
