"""The controls over HTTP. Arguments are in the query, and answers are JSON."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, TypeVar

from aiohttp import web

from trunkline.gateway.amqp.server import AmqpGateway
from trunkline.model.admin.entity_checks import invalid
from trunkline.model.catalogue import Entity
from trunkline.servicebus.entities import Right
from trunkline.testing.controls import Controls
from trunkline.testing.faults import FaultKind, Injection, Operation

PATH = "/$trunkline/testing/"
AHEAD_YEARS_MAX = 100
_AHEAD_MS_MAX = AHEAD_YEARS_MAX * 365 * 86_400_000
_COUNT_MAX = 10**9

Choice = TypeVar("Choice", bound=StrEnum)
Action = Callable[["_Call"], Awaitable[object]]


def routes(controls: Controls, gateway: AmqpGateway) -> list[web.RouteDef]:
    mutex = asyncio.Lock()
    running: set[asyncio.Task[object]] = set()

    async def one_at_a_time(action: Action, call: _Call) -> object:
        async with mutex:
            return await action(call)

    def route(method: str, name: str, action: Action, *arguments: str) -> web.RouteDef:
        async def handle(request: web.Request) -> web.Response:
            token = request.headers.get("Authorization")
            grant = await gateway.authority.authorize(token, "", Right.MANAGE)
            await _check_shape(request, arguments)
            # A caller that hangs up must not leave the namespace half reset.
            task = asyncio.create_task(
                one_at_a_time(action, _Call(controls, gateway, request, grant.name))
            )
            running.add(task)
            task.add_done_callback(running.discard)
            return web.json_response(await asyncio.shield(task))

        return web.route(method, PATH + name, handle)

    return [
        route("GET", "clock", _Call.clock),
        route("POST", "advance", _Call.advance, "seconds"),
        route("POST", "reset", _Call.reset),
        route("GET", "faults", _Call.faults),
        route("POST", "faults", _Call.inject, "kind", "count", "entity", "operation", "seconds"),
        route("DELETE", "faults", _Call.clear_faults),
        route("POST", "take-down", _Call.take_down, "entity", "store"),
        route("POST", "drop-connections", _Call.drop_connections),
    ]


async def _check_shape(request: web.Request, known: tuple[str, ...]) -> None:
    """A fault that ignored a misspelt argument would strike something else."""
    takes = f"It takes: {', '.join(known)}." if known else "It takes none."
    if await request.read():
        raise invalid(f"This request has no body: arguments go in the query. {takes}")
    for name in request.query:
        if name not in known:
            raise invalid(f"This request has no argument {name[:50]!r}. {takes}")
        if len(request.query.getall(name)) > 1:
            raise invalid(f"{name} is given twice.")


class _Call:
    def __init__(
        self, controls: Controls, gateway: AmqpGateway, request: web.Request, caller: str
    ) -> None:
        self._controls = controls
        self._gateway = gateway
        self._query = request.query
        self._caller = caller

    async def clock(self) -> object:
        clock = self._controls.clock
        now = datetime.fromtimestamp(clock.now_ms() / 1000, UTC).isoformat(timespec="milliseconds")
        return {"now": now.replace("+00:00", "Z"), "ahead_seconds": clock.ahead_ms / 1000}

    async def advance(self) -> object:
        if "seconds" not in self._query:
            raise invalid("Say how far: seconds=3600.")
        duration_ms = self._duration_ms()
        if self._controls.clock.ahead_ms + duration_ms > _AHEAD_MS_MAX:
            raise invalid(f"The clock can be at most {AHEAD_YEARS_MAX} years ahead.")
        await self._controls.advance(duration_ms)
        return await self.clock()

    async def reset(self) -> object:
        await self._controls.reset(self._caller)
        return await self.clock()

    async def faults(self) -> object:
        return [_plain(injection) for injection in self._controls.injections.all]

    async def inject(self) -> object:
        injection = Injection(
            self._choice("kind", FaultKind),
            self._integer("count", 1, _COUNT_MAX) if "count" in self._query else 1,
            self._entity(),
            self._choice("operation", Operation) if "operation" in self._query else None,
            self._duration_ms(),
        )
        self._controls.injections.add(injection)
        return _plain(injection)

    async def clear_faults(self) -> object:
        await self._controls.clear_faults()
        return []

    async def take_down(self) -> object:
        stores = list(range(len(self._controls.ports)))
        if len(self._query) > 1:
            raise invalid("Give an entity or a store, not both.")
        if entity := self._entity():
            stores = sorted(set(entity.stores))
        elif "store" in self._query:
            stores = [self._integer("store", 0, stores[-1])]
        await self._controls.take_down(stores)
        return {"stores": stores}

    async def drop_connections(self) -> object:
        protocols = [client.protocol for client in self._gateway.clients]
        for protocol in protocols:
            protocol.abort()
        if protocols:
            await asyncio.wait([protocol.lost for protocol in protocols])
        return {"dropped": len(protocols)}

    def _entity(self) -> Entity | None:
        path = self._query.get("entity")
        return None if path is None else self._gateway.namespace.find(path)

    def _choice(self, name: str, choices: type[Choice]) -> Choice:
        try:
            return choices(self._query.get(name, "").lower())
        except ValueError:
            raise invalid(f"{name} is one of: {', '.join(choices)}.") from None

    def _integer(self, name: str, least: int, most: int) -> int:
        text = self._query[name]
        if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
            raise invalid(f"{name} is a whole number from {least} to {most}.")
        return int(text)

    def _duration_ms(self) -> int:
        try:
            duration_ms = float(self._query.get("seconds", "0")) * 1000
        except ValueError:
            duration_ms = -1
        if not 0 <= duration_ms <= _AHEAD_MS_MAX:
            raise invalid(f"seconds is a number from 0 to {_AHEAD_MS_MAX // 1000}.")
        return round(duration_ms)


def _plain(injection: Injection) -> dict[str, Any]:
    return {
        "kind": injection.kind,
        "entity": injection.entity and injection.entity.path,
        "operation": injection.operation,
        "seconds": injection.duration_ms / 1000,
        "count": injection.count,
        "fired": injection.fired,
    }
