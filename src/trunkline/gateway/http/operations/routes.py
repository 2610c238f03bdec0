"""The console's routes, put together."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from aiohttp import web

from trunkline.cluster.status import cluster_status
from trunkline.console import pages
from trunkline.gateway.amqp.server import AmqpGateway
from trunkline.gateway.http.operations import (
    applying,
    audit,
    connections,
    entities,
    keys,
    locks,
    messages,
    sign_in,
)
from trunkline.gateway.http.operations.calls import Api, Call
from trunkline.gateway.http.operations.connections import count_connections
from trunkline.gateway.http.operations.logins import Logins
from trunkline.gateway.http.operations.monitor import Monitor
from trunkline.gateway.http.operations.overview import Views
from trunkline.gateway.http.operations.runners import Runners
from trunkline.servicebus.entities import Right

if TYPE_CHECKING:
    from trunkline.cluster.node import ClusterNode


def routes(
    gateway: AmqpGateway, node: "ClusterNode | None", monitor: Monitor
) -> list[web.RouteDef]:
    namespace = gateway.namespace
    logins = Logins(gateway.authority, namespace.nodes)
    api = Api(namespace, logins, gateway.authority.rates)
    runners = Runners(nodes=namespace.nodes)

    async def cluster(call: Call) -> dict[str, Any]:
        call.require("", Right.MANAGE)
        return asdict(cluster_status(namespace, node))

    async def health(call: Call) -> dict[str, Any]:
        seen = await cluster(call) | {"connections": await count_connections(namespace.nodes)}
        return seen | {"tasks": await runners.measured(namespace)}

    return [
        *pages.routes(),
        *sign_in.routes(api, logins),
        *Views(monitor, runners).routes(api),
        *entities.routes(api),
        *applying.routes(api),
        *messages.routes(api),
        *locks.routes(api),
        *connections.routes(api),
        *keys.routes(api),
        *audit.routes(api),
        *runners.routes(api),
        api.route("GET", "cluster", cluster),
        api.route("GET", "health", health),
    ]
