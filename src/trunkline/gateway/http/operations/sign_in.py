"""Signing in and out."""

from typing import Any

from aiohttp import web

from trunkline.console.pages import CONSOLE
from trunkline.gateway.auth import TOKEN_LENGTH_MAX
from trunkline.gateway.http.operations.calls import Api, Call, open_route
from trunkline.gateway.http.operations.fields import Fields
from trunkline.gateway.http.operations.logins import SCHEME, Logins
from trunkline.servicebus.connection_string import ROOT_KEY_NAME, ConnectionString
from trunkline.servicebus.errors import BusError, Fault


def routes(api: Api, logins: Logins) -> list[web.RouteDef]:
    async def sign_in(request: web.Request, fields: Fields) -> dict[str, str]:
        link, name = fields.text("link"), fields.text("name") or ROOT_KEY_NAME
        secret = (fields.text("secret", TOKEN_LENGTH_MAX) or "").strip()
        fields.finish()
        login = await (logins.with_link(link) if link else _log_in(logins, name, secret))
        return {"authorization": SCHEME + login}

    async def new_link(call: Call) -> dict[str, str]:
        call.fields.finish()
        header = call.request.headers["Authorization"]
        if header.startswith(SCHEME):  # or a login could be prolonged for ever
            raise BusError(Fault.NOT_ALLOWED, "A link is made with a token, not with a login.")
        return {"path": f"{CONSOLE}#link={await logins.new_link(header)}"}

    async def who(call: Call) -> dict[str, Any]:
        namespace = call.namespace.catalogue.name
        return {"namespace": namespace, "name": call.grant.name, "rights": call.rights("")}

    async def sign_out(call: Call) -> None:
        call.fields.finish()
        await logins.end(call.request.headers["Authorization"])

    return [
        open_route("POST", "login", sign_in),
        api.route("GET", "login", who),
        api.route("DELETE", "login", sign_out),
        api.route("POST", "login/link", new_link),
    ]


async def _log_in(logins: Logins, name: str, secret: str) -> str:
    """The secret is a key, a connection string or a token. A key has no semicolon and no space."""
    if ";" in secret:
        parsed = ConnectionString.parse(secret)
        name, secret = parsed.key_name or "", parsed.key or parsed.signature or ""
    if " " in secret or (secret.startswith("eyJ") and secret.count(".") == 2):
        return await logins.with_token(secret)
    return await logins.with_key(name.strip(), secret)
