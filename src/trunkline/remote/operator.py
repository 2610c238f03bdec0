"""Clients of the routes that only a Trunkline namespace has: the operations API, and keys."""

import json
from collections.abc import AsyncIterator, Iterable
from itertools import groupby
from typing import Any
from urllib.parse import quote

from trunkline.remote.administration import RemoteAdministration, not_trunkline, read_json
from trunkline.servicebus.entities import AuthorizationRule, Right
from trunkline.servicebus.errors import BusError, Fault, ignoring

Json = dict[str, Any]

_JSON = {"Content-Type": "application/json"}


class RemoteOperator(RemoteAdministration):
    async def ask(self, operation: str, request: Json) -> Json:
        reply: Json = read_json(await self.fetch(operation, request))
        return reply

    async def fetch(self, operation: str, request: Json) -> bytes:
        body = json.dumps(request).encode()
        return await self._call("POST", f"$trunkline/{operation}", body, _JSON)

    async def pages(
        self, operation: str, request: Json, limit: int | None = None, page: int | None = None
    ) -> AsyncIterator[Json]:
        """The replies of a walk, until it ends or `limit` messages have matched."""
        while limit != 0:
            asked = min(filter(None, (limit, page)), default=None)
            reply = await self.ask(operation, request | ({"limit": asked} if asked else {}))
            yield reply
            if reply["cursor"] is None:
                return
            request = request | {"cursor": reply["cursor"]}
            limit = limit and limit - reply["matched"]

    async def lines(self, entity: str, reply: Json) -> AsyncIterator[bytes]:
        """The exact lines of one reply of `search`, in order. A large one is fetched by itself."""
        for is_text, run in groupby(reply["lines"], key=lambda line: isinstance(line, str)):
            if is_text:
                yield "".join(run).encode()
                continue
            for large in run:
                with ignoring(Fault.MESSAGE_NOT_FOUND):  # a receiver has just taken it
                    yield await self.fetch("export", {"entity": entity} | large)

    async def names(self, prefix: str) -> list[str]:
        query = f"&prefix={quote(prefix, safe='')}"
        return list((await self._call_json("GET", "$trunkline/names", query))["names"])

    async def connection(self, connection_id: str) -> Json:
        query = f"&id={quote(connection_id, safe='')}"
        return dict(await self._call_json("GET", "$trunkline/connection", query))

    async def cluster(self) -> Any:
        return await self._call_json("GET", "$trunkline/cluster")

    async def levels(self, path: str) -> dict[str, int]:
        """How many messages the entity has in each state. Asking leaves an idle entity idle."""
        query = f"&entity={quote(path, safe='')}"
        return dict((await self._call_json("GET", "$trunkline/entity", query))["levels"])

    def _refusal(self, status: int, document: bytes) -> BusError:
        try:
            error = json.loads(document)
            return BusError(Fault[error["code"]], error["error"])
        except (ValueError, KeyError, TypeError):
            return not_trunkline() if status == 404 else super()._refusal(status, document)


class RemoteKeys(RemoteOperator):
    """A key is the namespace's unless an entity's path is given."""

    async def keys(self, entity: str | None = None) -> list[AuthorizationRule]:
        reply = await self.ask("keys", {"entity": entity, "secrets": True})
        return [_key(plain) for plain in reply["keys"]]

    async def add_key(
        self,
        name: str,
        rights: Iterable[Right],
        entity: str | None = None,
        secrets: tuple[str | None, str | None] = (None, None),
        messages_per_second: int | None = None,
    ) -> AuthorizationRule:
        request: Json = {"name": name, "rights": list(rights), "entity": entity}
        request |= {"primary_key": secrets[0], "secondary_key": secrets[1]}
        return _key(await self.ask("key", request | {"messages_per_second": messages_per_second}))

    async def rotate_key(
        self, name: str, revoke: bool = False, entity: str | None = None
    ) -> AuthorizationRule:
        request = {"name": name, "revoke": revoke, "entity": entity}
        return _key(await self.ask("key/rotate", request))

    async def remove_key(self, name: str, entity: str | None = None) -> None:
        await self.ask("key/delete", {"name": name, "entity": entity})


def _key(plain: Json) -> AuthorizationRule:
    return AuthorizationRule(
        plain["name"],
        frozenset(map(Right, plain["rights"])),
        plain["primary_key"],
        plain["secondary_key"],
        messages_per_second=plain["messages_per_second"],
    )
