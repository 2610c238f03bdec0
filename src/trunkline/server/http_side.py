"""A node's HTTP routes, put together. They are a third of a start, so `node` loads them late."""

from collections.abc import Sequence

from aiohttp import web as aioweb

from trunkline.gateway.http import administration as admin_api
from trunkline.gateway.http import metrics, web, websocket_upgrade
from trunkline.gateway.http import runtime as runtime_api
from trunkline.gateway.http.operations import routes as console_routes
from trunkline.gateway.http.process_figures import answer_for_figures
from trunkline.gateway.listener import PlainTextRule, ProtocolFactory
from trunkline.relay.server.front import Relay
from trunkline.server.running import Node


async def serve_http(
    node: Node,
    amqp: ProtocolFactory,
    plain_text_from: PlainTextRule,
    controls: Sequence[aioweb.RouteDef],
) -> ProtocolFactory:
    """Serves until `node.exits` closes."""
    namespace = node.namespace
    answer_for_figures(node.gateway, node.cluster)
    app = web.build_app(
        [*controls, *_routes(node, amqp)], plain_text_from, namespace.trouble, namespace.degradation
    )
    return await node.exits.enter_async_context(web.serving(app))


def _routes(node: Node, amqp: ProtocolFactory) -> list[aioweb.RouteDef]:
    """The first match wins, and the administration API matches everything."""
    relay = Relay(node.namespace, node.cluster, node.authority, node.exits)
    return [
        *websocket_upgrade.routes(amqp),
        *metrics.routes(node.gateway, node.cluster),
        *console_routes.routes(node.gateway, node.cluster, node.monitor),
        *relay.routes(
            *runtime_api.routes(node.namespace, node.authority),
            *admin_api.routes(node.namespace, node.authority, relay.listener_count),
        ),
    ]
