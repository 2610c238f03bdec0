"""What all requests to the JSON API share: the credential, the fields, and the form of errors.

The credential is always in the Authorization header and never in a cookie. A browser adds no such
header by itself, and lets no other site's page add one, so such a page can do nothing here.
"""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from trunkline.gateway import refusals
from trunkline.gateway.auth import Grant, unauthorized
from trunkline.gateway.http.operations.fields import Fields, once_each
from trunkline.gateway.http.operations.logins import SCHEME, Logins
from trunkline.gateway.http.web import BODY_BYTES_MAX, actor_of, read_body, take_until_answered
from trunkline.gateway.key_rates import KeyRates
from trunkline.model.admin.editor import Editor
from trunkline.model.admin.entity_checks import invalid
from trunkline.model.audit.records import Actor
from trunkline.model.catalogue import Entity
from trunkline.routing.namespace import Namespace
from trunkline.servicebus.addresses import Address, SubQueue, parse_address
from trunkline.servicebus.entities import Right
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.field_errors import FieldError
from trunkline.servicebus.spelling import plain_name

_SHORT_BODY_BYTES = 8 * 1024
_VALUE_BYTES = 48  # of memory, for each value of a JSON document, however short it is
ROOT = "/$trunkline"
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class ForbiddenError(BusError):
    """The credential is good but lacks a right, so signing in again would not help."""


@dataclass(eq=False, repr=False)
class Call:
    namespace: Namespace
    request: web.Request
    fields: Fields
    grant: Grant
    rates: KeyRates
    _required: dict[Right, str] = field(default_factory=dict)  # the latest path of each

    @property
    def is_login(self) -> bool:
        return self.request.headers["Authorization"].startswith(SCHEME)

    @property
    def actor(self) -> Actor:
        protocol = "console" if self.is_login else "http"
        return actor_of(self.request, self.grant, protocol, self._require_again)

    @property
    def editor(self) -> Editor:
        return self.namespace.administration.by(self.actor)

    def require(self, path: str, right: Right) -> None:
        if not self.grant.allows(path, right):
            raise ForbiddenError(Fault.UNAUTHORIZED, unauthorized(path, right).description)
        self._required[right] = path

    def _require_again(self) -> None:
        for right, path in list(self._required.items()):
            self.require(path, right)

    def rights(self, path: str) -> list[Right]:
        return [right for right in Right if self.grant.allows(path, right)]

    def address(self) -> Address:
        return parse_address(plain_name(self.fields.required("entity")))

    def path(self) -> str:
        address = self.address()
        if address.sub_queue is not SubQueue.MAIN or address.management:
            raise self.fields.refusal("entity", f"must name the entity itself: '{address.path}'.")
        return address.path

    async def entity(self, right: Right) -> Entity:
        """The right is checked first, so that a caller without it cannot probe for names."""
        path = self.path()
        self.require(path, right)
        return await self.find(path)

    async def find(self, path: str) -> Entity:
        if self.namespace.catalogue.find(path) is None:
            await self.namespace.refresh()
        return self.namespace.find(path)


Handler = Callable[[Call], Awaitable[Any]]


class Api:
    """Makes routes. A handler returns a response, or what goes into one as JSON."""

    def __init__(self, namespace: Namespace, logins: Logins, rates: KeyRates) -> None:
        self._rates = rates
        self.namespace = namespace
        self._logins = logins

    def route(
        self, method: str, path: str, handler: Handler, bytes_max: int = BODY_BYTES_MAX
    ) -> web.RouteDef:
        async def authenticated(request: web.Request, fields: Fields) -> Any:
            entity = parse_address(fields.text("entity") or "").path
            grant = await self._logins.grant(request.headers.get("Authorization"), entity)
            result = await handler(Call(self.namespace, request, fields, grant, self._rates))
            if method == "GET":  # it changed nothing, so this is not too late
                fields.finish()
            return result

        return open_route(method, path, authenticated, self._sign_in_early, bytes_max)

    async def _sign_in_early(self, request: web.Request) -> None:
        """The body names the entity, but a stranger has too little memory for a long one."""
        length = request.content_length
        if request.body_exists and (length is None or length > _SHORT_BODY_BYTES):
            with suppress(BusError):  # an entity's key may be found only with that name
                await self._logins.grant(request.headers.get("Authorization"), "")


def open_route(
    method: str,
    path: str,
    handler: Callable[[web.Request, Fields], Awaitable[Any]],
    before_reading: Callable[[web.Request], Awaitable[None]] | None = None,
    bytes_max: int = BODY_BYTES_MAX,
) -> web.RouteDef:
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            if request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
                raise ForbiddenError(Fault.UNAUTHORIZED, "Requests from other sites are refused.")
            if before_reading is not None:
                await before_reading(request)
            result = await handler(request, await _read(request, bytes_max))
        except BusError as error:
            refusals.count(error.fault)
            status = 403 if isinstance(error, ForbiddenError) else error.fault.status
            refusal = {"error": error.description, "code": error.fault.name}
            if isinstance(error, FieldError):
                refusal |= {"field": error.field, "problem": error.problem}
            return _json(refusal, status)
        return result if isinstance(result, web.StreamResponse) else _json(result)

    return web.route(method, f"{ROOT}/{path}", handle)


async def _read(request: web.Request, bytes_max: int) -> Fields:
    query = once_each(list(request.query.items()))
    query.pop("api-version", None)  # a client of Azure's APIs adds it to every request
    if request.method in ("GET", "DELETE"):
        if request.body_exists:
            raise invalid(f"The fields of a {request.method} go in its query, not in a body.")
        return Fields(query)
    if query:
        raise invalid(f"The fields of a {request.method} go in its body, not in a query.")
    if request.content_type != "application/json":
        raise invalid("The request's Content-Type must be application/json.")
    body = await read_body(request, bytes_max)
    take_until_answered(request, _VALUE_BYTES * sum(map(body.count, (b",", b"[", b"{"))))
    return Fields.parse(body)


def _json(value: Any, status: int = 200) -> web.Response:
    text = json.dumps({} if value is None else value, separators=(",", ":"))
    return web.Response(text=text, status=status, content_type="application/json", headers=HEADERS)
