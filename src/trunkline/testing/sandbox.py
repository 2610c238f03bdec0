"""A client of the controls of `serve --testing`: what the pytest fixture gives a test."""

import json
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from http.client import HTTPConnection
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlencode

from trunkline.servicebus.connection_string import ConnectionString

if TYPE_CHECKING:
    from azure.servicebus import ServiceBusClient
    from azure.servicebus.management import ServiceBusAdministrationClient

_TIMEOUT_S = 120
# Not counted from now, because a test may have frozen its own clock in the past.
_TOKEN_END_S = 2**33


class Sandbox:
    """A namespace on this machine that runs with `--testing`. A refusal raises BusError."""

    def __init__(self, connection_string: str, ca_file: str | None = None) -> None:
        self.connection_string = connection_string
        self.ca_file = ca_file
        self._connection = ConnectionString.parse(connection_string)
        self._clients = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._clients.close()

    def client(self, **options: Any) -> "ServiceBusClient":
        """The official SDK's client. It is closed when the sandbox is left."""
        from azure.servicebus import ServiceBusClient

        client = ServiceBusClient.from_connection_string(self.connection_string, **options)
        self._clients.callback(client.close)
        return client

    def admin(self, **options: Any) -> "ServiceBusAdministrationClient":
        """The official SDK's administration client, which trusts this server."""
        from azure.servicebus.management import ServiceBusAdministrationClient

        options.setdefault("connection_verify", self.ca_file or True)
        admin = ServiceBusAdministrationClient.from_connection_string(
            self.connection_string, **options
        )
        self._clients.callback(admin.close)
        return admin

    def now(self) -> datetime:
        """The broker's time."""
        return datetime.fromisoformat(self._control("GET", "clock")["now"])

    def advance(self, duration: timedelta | None = None, **units: float) -> datetime:
        """Move the broker's clock, as in `advance(hours=1)`. Returns once all effects show."""
        seconds = ((duration or timedelta()) + timedelta(**units)).total_seconds()
        return datetime.fromisoformat(self._control("POST", "advance", seconds=seconds)["now"])

    def reset(self) -> None:
        """Delete all entities and messages, end all faults, and go back to the real time."""
        self._control("POST", "reset")

    def inject(
        self,
        kind: str,
        *,
        count: int = 1,
        entity: str | None = None,
        operation: str | None = None,
        seconds: float | None = None,
    ) -> None:
        """Make the next `count` matching operations go wrong.

        `kind` is server-busy, lock-lost, dropped-connection, lost-reply, delay or store-down.
        """
        arguments = {"count": count, "entity": entity, "operation": operation, "seconds": seconds}
        self._control("POST", "faults", kind=kind, **arguments)

    def faults(self) -> list[dict[str, Any]]:
        """Those injected, each with its `count` and how often it has `fired`."""
        return list(self._control("GET", "faults"))

    def clear_faults(self) -> None:
        """Forget the faults, end delays, and bring all stores back."""
        self._control("DELETE", "faults")

    def take_down(self, entity: str | None = None, *, store: int | None = None) -> None:
        """Stop an entity's stores, one store, or all, until `clear_faults`."""
        self._control("POST", "take-down", entity=entity, store=store)

    def drop_connections(self) -> None:
        """Cut every AMQP connection now."""
        self._control("POST", "drop-connections")

    def _control(self, method: str, name: str, **arguments: object) -> Any:
        query = urlencode({key: value for key, value in arguments.items() if value is not None})
        return call(self._connection, method, f"/$trunkline/testing/{name}?{query}")


def call(connection: ConnectionString, method: str, target: str, fields: object = None) -> Any:
    headers = {"Authorization": connection.token("", _TOKEN_END_S)}
    if fields is not None:
        headers["Content-Type"] = "application/json"
    with closing(HTTPConnection(connection.host, connection.amqp_port, _TIMEOUT_S)) as http:
        http.request(method, target, None if fields is None else json.dumps(fields), headers)
        response = http.getresponse()
        body = response.read()
    if response.status >= 300:
        from trunkline.servicebus.atom import parse_error

        raise parse_error(response.status, body)
    return json.loads(body)
