"""The route from which `trunkline cluster status` reads."""

from dataclasses import asdict

from aiohttp import web

from trunkline.broker.namespace import Namespace
from trunkline.cluster.status import cluster_status
from trunkline.gateway.auth import Authority
from trunkline.servicebus.entities import Right


def routes(namespace: Namespace, authority: Authority) -> list[web.RouteDef]:
    async def status(request: web.Request) -> web.Response:
        await authority.authorize(request.headers.get("Authorization"), "", Right.MANAGE)
        return web.json_response(asdict(cluster_status(namespace)))

    return [web.get("/$trunkline/cluster", status)]
