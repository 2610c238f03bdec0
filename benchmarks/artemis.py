"""ActiveMQ Artemis with its own defaults, which sync the journal before a send is accepted.

Needs Java 17 and, the first time, Maven.
"""

import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

from tests.support.host import cache_folder, free_ports
from tests.support.waiting import wait_until

VERSION = "2.44.0"
START_TIMEOUT_S = 180


def run(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed: {done.stdout}{done.stderr}")


def installation() -> Path:
    home = cache_folder("artemis") / f"apache-artemis-{VERSION}"
    if not home.exists():
        home.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
            artifact = f"org.apache.activemq:apache-artemis:{VERSION}:tar.gz:bin"
            download = ["dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={scratch}"]
            run("mvn", "--quiet", "--batch-mode", *download)
            run("tar", "-xzf", Path(scratch, f"{home.name}-bin.tar.gz"), "-C", scratch)
            shutil.move(Path(scratch, home.name), home)
    return home


class Artemis:
    name = "artemis"
    user = "trunkline"

    def __init__(self, folder: Path, queues: Sequence[str]) -> None:
        self.folder = folder
        self.password = secrets.token_hex(8)
        (self.port,) = free_ports(1)
        # `create` also times the disk, and tunes the journal's batching to it.
        run(
            *(installation() / "bin/artemis", "create", folder, "--silent", "--force"),
            *("--host", "127.0.0.1", "--default-port", self.port, "--no-web"),
            *(f"--no-{protocol}-acceptor" for protocol in ("amqp", "hornetq", "mqtt", "stomp")),
            *("--user", self.user, "--password", self.password, "--require-login"),
            *("--queues", ",".join(f"{queue}:anycast" for queue in queues)),
        )
        settings = ElementTree.parse(folder / "etc/broker.xml")
        if settings.findtext(".//{*}journal-datasync") != "true":
            raise RuntimeError("Artemis was set up not to sync its journal")
        self.version = f"{VERSION}, {settings.findtext('.//{*}journal-type')} journal"

    def __enter__(self) -> Self:
        log_file = self.folder / "output.log"
        with log_file.open("wb") as log:
            command = [self.folder / "bin/artemis", "run"]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        self.pid = self._process.pid

        def ready() -> bool:
            if self._process.poll() is not None:
                raise RuntimeError(f"Artemis did not start:\n{log_file.read_text()}")
            return "Server is now active" in log_file.read_text()

        try:
            wait_until(ready, START_TIMEOUT_S, "Artemis to start", interval_s=0.1)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    def address(self, queue: str) -> str:
        return queue
