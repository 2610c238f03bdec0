"""A client of the routes by which a Trunkline namespace manages its own keys."""

from collections.abc import Iterable
from typing import Any

from trunkline.remote.administration import RemoteAdministration
from trunkline.servicebus.entities import AuthorizationRule, Right
from trunkline.servicebus.errors import BusError, Fault

_PATH = "$trunkline/keys"


class RemoteKeys(RemoteAdministration):
    async def keys(self) -> list[AuthorizationRule]:
        return [_key(plain) for plain in await self._call_json("GET", _PATH)]

    async def add_key(self, name: str, rights: Iterable[Right]) -> AuthorizationRule:
        query = "".join(f"&right={right}" for right in rights)
        return _key(await self._call_json("PUT", _path_of(name), query))

    async def rotate_key(self, name: str, revoke: bool = False) -> AuthorizationRule:
        query = "&revoke=true" if revoke else ""
        return _key(await self._call_json("POST", f"{_path_of(name)}/rotate", query))

    async def remove_key(self, name: str) -> None:
        await self._call("DELETE", _path_of(name))


def _path_of(name: str) -> str:
    if "/" in name:
        raise BusError(Fault.ARGUMENT, f"{name!r} is not a valid name for a key.")
    return f"{_PATH}/{name}"


def _key(plain: dict[str, Any]) -> AuthorizationRule:
    rights = frozenset(map(Right, plain["rights"]))
    return AuthorizationRule(plain["name"], rights, plain["primary_key"], plain["secondary_key"])
