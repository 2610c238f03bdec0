"""The brokers under test. Each syncs a message to disk before it accepts it."""

import functools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, Self

from tests.support import rabbitmq
from tests.support.server import Server, run_trunkline


@functools.cache
def trunkline_version() -> str:
    return run_trunkline("--version").stdout.strip().removeprefix("trunkline ")


class Broker(Protocol):
    """Made with a new folder and the names of its queues; runs for the length of a `with`."""

    name: str
    version: str
    port: int
    user: str
    password: str
    pid: int

    def address(self, queue: str) -> str: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_: object) -> None: ...


class Trunkline(Server):
    name = "trunkline"
    user = "RootManageSharedAccessKey"

    def __init__(self, folder: Path, queues: Sequence[str], serve_args: Sequence[str]) -> None:
        super().__init__(folder / "data", *serve_args)
        self.queues = queues

    def __enter__(self) -> Self:
        self.start()
        try:
            for queue in self.queues:
                self.create_queue(queue)
        except BaseException:
            self.kill()
            raise
        return self

    def start(self) -> Self:
        began = time.perf_counter()
        super().start()
        self.start_s = time.perf_counter() - began
        self.password = self.key
        return self

    @property
    def version(self) -> str:
        return trunkline_version()

    def address(self, queue: str) -> str:
        return queue

    def create_queue(self, queue: str, **properties: Any) -> None:
        with self.admin() as admin:
            # A store given by `--store` outlives the run, and may have the queue from the last one.
            if any(existing.name == queue for existing in admin.list_queues()):
                admin.delete_queue(queue)
            admin.create_queue(queue, **properties)


class RabbitMQ(rabbitmq.RabbitMQ):
    name = "rabbitmq"

    def __init__(self, folder: Path, queues: Sequence[str]) -> None:
        super().__init__(folder, queues=queues)

    def address(self, queue: str) -> str:
        return f"/queues/{queue}"
