"""A node's port for Resource Manager, put together. Only a server that has one loads this."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ssl import SSLContext

from trunkline.gateway.http import web
from trunkline.gateway.listener import PlainTextRule, PortListener
from trunkline.gateway.resource_manager.routes import routes
from trunkline.server.running import Node
from trunkline.servicebus.errors import BusError, Fault

_log = logging.getLogger(__name__)


async def resource_manager_listener(
    node: Node, tls: Callable[[], SSLContext], plain_text_from: PlainTextRule
) -> PortListener:
    """Its connections end when `node.exits` closes. They share the limits of all others."""
    namespace = node.namespace
    evaluator = ThreadPoolExecutor(1, "templates")
    node.exits.callback(evaluator.shutdown, wait=False, cancel_futures=True)
    handlers = routes(namespace, node.authority, node.endpoint_at, evaluator)
    app = web.build_app(handlers, plain_text_from, namespace.trouble, namespace.degradation)
    http = await node.exits.enter_async_context(web.serving(app))
    text = f"This port is Resource Manager's. Messages go to port {node.ports[0]}."
    _log.info("resource_manager.opened", extra={"port": node.resource_manager_port})
    return PortListener(
        BusError(Fault.NOT_ALLOWED, text), http, tls, plain_text_from, node.gateway.memory
    )
