"""A throwaway RabbitMQ 4 node on loopback. `.ci/install/rabbitmq.sh` installs the programs.

with RabbitMQ(folder, plugins=["rabbitmq_shovel"], queues=["orders"]) as rabbit:
    connection = await aio_pika.connect(rabbit.url)
"""

import json
import os
import re
import secrets
import subprocess
from pathlib import Path

from tests.support.host import cache_folder, free_ports
from tests.support.waiting import DEADLINE_S, wait_until

RUN = cache_folder("rabbitmq") / "run"
START_TIMEOUT_S = 180


class RabbitMQ:
    """`queues` are made as quorum queues; AMQP 1.0 reaches one as `/queues/NAME`.

    `definitions` adds to RabbitMQ's definitions file, such as `{"parameters": [a_shovel]}`.
    Every file that the node reads must be inside `folder`. Ports and data outlast a restart.
    """

    user = "trunkline"

    def __init__(self, folder, plugins=(), queues=(), definitions=None):
        self.folder = Path(folder).resolve()
        self.password = secrets.token_hex(8)
        self.port, self._distribution_port, self._epmd_port = free_ports(3)
        self.url = f"amqp://{self.user}:{self.password}@127.0.0.1:{self.port}/"
        self._log_file = self.folder / "output.log"
        self._node = self._epmd = None
        self._configure(plugins, queues, definitions or {})

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        if not RUN.exists():
            raise RuntimeError("RabbitMQ is missing: run .ci/install/rabbitmq.sh")
        self._log_file.write_text("")
        try:
            # Left to itself, Erlang would start an epmd that outlives the node.
            self._epmd = self._spawn("epmd")
            self._node = self._spawn("rabbitmq-server")
            wait_until(self._ready, START_TIMEOUT_S, "RabbitMQ to start", interval_s=0.1)
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self):
        """Shut down cleanly."""
        try:
            self._node.terminate()
            self._node.wait(DEADLINE_S)
        finally:
            self.kill()

    def kill(self):
        for process in filter(None, [self._node, self._epmd]):
            process.kill()
            process.wait()
        self._node = self._epmd = None

    def restart(self):
        self.stop()
        return self.start()

    @property
    def pid(self):
        return self._node.pid

    @property
    def version(self):
        return re.search(r"Starting RabbitMQ (\S+)", self.log())[1]

    def log(self):
        return self._log_file.read_text()

    def _ready(self):
        assert self._node.poll() is None, f"RabbitMQ did not start:\n{self.log()}"
        return "Server startup complete" in self.log()

    def _configure(self, plugins, queues, definitions):
        quorum = {"vhost": "/", "durable": True, "arguments": {"x-queue-type": "quorum"}}
        rights = dict.fromkeys(["configure", "read", "write"], ".*")
        definitions = definitions | {
            "vhosts": [{"name": "/"}],
            "users": [{"name": self.user, "password": self.password, "tags": "administrator"}],
            "permissions": [{"user": self.user, "vhost": "/", **rights}],
            "queues": [{"name": name, "auto_delete": False, **quorum} for name in queues]
            + definitions.get("queues", []),
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "definitions.json").write_text(json.dumps(definitions))
        (self.folder / "plugins").write_text(f"[{','.join(plugins)}].\n")
        (self.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.default = 127.0.0.1:{self.port}\n"
            f"load_definitions = {self.folder}/definitions.json\n"
        )

    def _spawn(self, program):
        environment = {
            "PATH": os.environ["PATH"],
            "LD_PRELOAD": os.environ.get("LD_PRELOAD", ""),  # a benchmark may slow its disk down
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self._epmd_port),
            "RABBITMQ_CONFIG_FILE": f"{self.folder}/rabbitmq.conf",
            "RABBITMQ_DIST_PORT": str(self._distribution_port),
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{self.folder}/plugins",
            "RABBITMQ_LOG_BASE": f"{self.folder}/log",
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_MNESIA_BASE": f"{self.folder}/data",
            "RABBITMQ_NODENAME": "rabbit@localhost",
            # Makes the start script become the node, so that our signals reach the node itself.
            "RUNNING_UNDER_SYSTEMD": "true",
        }
        with self._log_file.open("ab") as log:
            return subprocess.Popen(
                [RUN, program],
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
