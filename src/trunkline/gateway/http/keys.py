"""The namespace's own keys, as JSON. Azure manages these elsewhere, so the paths are ours."""

from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from trunkline.gateway.auth import Authority
from trunkline.gateway.http.web import actor_of
from trunkline.model.admin.editor import Editor
from trunkline.model.admin.entity_checks import invalid
from trunkline.routing.namespace import Namespace
from trunkline.servicebus.entities import AuthorizationRule, Right

PATH = "/$trunkline/keys"


def routes(namespace: Namespace, authority: Authority) -> list[web.RouteDef]:
    async def list_keys(request: web.Request, editor: Editor) -> web.Response:
        return _json([_plain(key) for key in namespace.catalogue.keys])

    async def create(request: web.Request, editor: Editor) -> web.Response:
        try:
            rights = [Right(text.capitalize()) for text in request.query.getall("right", ())]
        except ValueError:
            raise invalid("A right is Send, Listen or Manage.") from None
        return _json(_plain(await editor.add_key(request.match_info["name"], rights)), 201)

    async def rotate(request: web.Request, editor: Editor) -> web.Response:
        revoke = request.query.get("revoke", "false").lower()
        if revoke not in ("true", "false"):
            raise invalid("revoke is true or false.")
        key = await editor.rotate_key(request.match_info["name"], revoke == "true")
        return _json(_plain(key))

    async def delete(request: web.Request, editor: Editor) -> web.Response:
        await editor.remove_key(request.match_info["name"])
        return web.Response()

    def managing(
        handler: Callable[[web.Request, Editor], Awaitable[web.Response]], *parameters: str
    ) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            # These keys open everything, so a token for any less than everything will not do.
            grant = await authority.authorize(
                request.headers.get("Authorization"), "", Right.MANAGE
            )
            if unknown := request.query.keys() - {"api-version", *parameters}:
                raise invalid(f"There is no parameter {min(unknown)[:80]!r} here.")
            return await handler(request, namespace.administration.by(actor_of(request, grant)))

        return handle

    return [
        web.get(PATH, managing(list_keys)),
        web.put(PATH + "/{name}", managing(create, "right")),
        web.post(PATH + "/{name}/rotate", managing(rotate, "revoke")),
        web.delete(PATH + "/{name}", managing(delete)),
    ]


def _plain(key: AuthorizationRule) -> dict[str, object]:
    fields = ("name", "primary_key", "secondary_key", "created_ms", "modified_ms")
    return {name: getattr(key, name) for name in fields} | {"rights": key.listed_rights}


def _json(value: object, status: int = 200) -> web.Response:
    return web.json_response(value, status=status, headers={"Cache-Control": "no-store"})
