"""From a start to a stop, for a server's only process, its parent, or one of its workers."""

import asyncio
import gc
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from trunkline.platforms import run_loop
from trunkline.routing.namespace import Namespace
from trunkline.server.config.settings import Settings
from trunkline.server.modes import Mode
from trunkline.server.node import run_node
from trunkline.server.welcome import welcome

if TYPE_CHECKING:
    from trunkline.server.config.declarations import Config
    from trunkline.server.worker import Worker

# A batch makes thousands of objects that reference counting frees. Collecting them is wasted work.
_YOUNG_OBJECTS_MAX = 20_000


@dataclass(frozen=True)
class Plan:
    settings: Settings
    mode: Mode
    configs: "Sequence[Config]"
    premium: bool  # as one of the files says
    configured: dict[str, dict[str, Any]]  # see `Config.configured`


class Greeting(NamedTuple):
    """What a server says once it is ready."""

    facts: dict[str, object]  # for the log
    text: str


@asynccontextmanager
async def serve_here(plan: Plan, worker: "Worker | None" = None) -> AsyncIterator[Greeting]:
    settings = plan.settings

    async def prepare(namespace: Namespace) -> None:
        namespace.administration.premium |= plan.premium
        namespace.configured = plan.configured
        for config in plan.configs:
            if settings.store:
                from trunkline.server.cluster_opening import apply_config

                await apply_config(config, namespace, settings)
            else:
                await config.apply(namespace.administration)

    async with run_node(settings, mode=plan.mode, prepare=prepare, worker=worker) as node:
        facts = {"addresses": node.addresses, "ports": node.ports, "data": str(node.folder)}
        yield Greeting(dict(facts), welcome(node, plan.mode.is_emulator or sys.stdout.isatty()))


def run_until_stopped(
    serving: AbstractAsyncContextManager[Greeting],
    call_when_asked_to_stop: Callable[[Callable[[], object]], None],
    on_ready: Callable[[Greeting], object],
    on_stopping: Callable[[], object] = lambda: None,
) -> None:
    async def serve() -> None:
        def stop() -> None:
            if not (ready or stopped.is_set()) and starting:
                starting.cancel()
            stopped.set()

        starting = asyncio.current_task()
        ready, stopped = False, asyncio.Event()
        call_when_asked_to_stop(stop)
        with suppress(asyncio.CancelledError):
            async with serving as greeting:
                ready = True
                gc.freeze()  # the collector need never again look at what starting made
                gc.set_threshold(_YOUNG_OBJECTS_MAX)
                gc.enable()
                on_ready(greeting)
                await stopped.wait()
                on_stopping()

    run_loop(serve())
