"""The parts of a node that runs, as `node.run_node` yields them."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from trunkline.gateway.amqp.server import AmqpGateway
from trunkline.gateway.auth import Authority
from trunkline.gateway.host_names import LOCAL_NAMES
from trunkline.gateway.http.operations.monitor import Monitor
from trunkline.routing.namespace import Namespace
from trunkline.server.config.settings import Settings
from trunkline.server.folder import CA_FILE
from trunkline.servicebus.connection_string import AMQPS_PORT, ROOT_KEY_NAME, ConnectionString
from trunkline.servicebus.entities import Right

if TYPE_CHECKING:
    from trunkline.cluster.node import ClusterNode


@dataclass
class Node:
    settings: Settings
    folder: Path
    addresses: list[str]
    ports: list[int]
    certificate_names: list[str]
    namespace: Namespace
    cluster: "ClusterNode | None"
    authority: Authority
    gateway: AmqpGateway
    monitor: Monitor
    exits: AsyncExitStack  # closes after the AMQP connections, and before the stores
    resource_manager_port: int | None = None

    @property
    def ca_file(self) -> Path:
        return self.folder / CA_FILE

    def endpoint_at(self, host: str) -> ConnectionString:
        """Without a key, for a client that calls this server by that name."""
        if host in LOCAL_NAMES:
            return ConnectionString(host, self.ports[0], plain_text=True)
        return ConnectionString(host, None if AMQPS_PORT in self.ports else self.ports[0])

    @property
    def connection(self) -> ConnectionString:
        """For this machine, with the root key or, if that is gone, another that may manage."""
        managing = [key for key in self.namespace.catalogue.keys if Right.MANAGE in key.rights]
        key = min(managing, key=lambda key: key.name != ROOT_KEY_NAME, default=None)
        local = {"127.0.0.1", "0.0.0.0"} & set(self.addresses)
        return ConnectionString(
            "localhost" if local else self.addresses[0],
            self.ports[0],
            key_name=key.name if key else None,
            key=key.primary_key if key else None,
            plain_text=True,
        )
