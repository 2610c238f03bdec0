"""One request to Resource Manager: its body, its pages, its edits, and the form of answers."""

import json
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from heapq import nsmallest
from typing import Any, TypeVar

from aiohttp import web

from trunkline.gateway import refusals
from trunkline.gateway.auth import Grant, unauthorized
from trunkline.gateway.http.operations.calls import HEADERS
from trunkline.gateway.http.web import actor_of, read_body, take_until_answered
from trunkline.gateway.resource_manager.ids import ResourceId
from trunkline.gateway.resource_manager.view import Refusal, View
from trunkline.model.admin.draft import Draft
from trunkline.model.audit.records import Actor
from trunkline.routing.namespace import Namespace
from trunkline.servicebus.entities import Right
from trunkline.servicebus.errors import BusError, Fault
from trunkline.templates.syntax import parse_json
from trunkline.templates.values import expect, member
from trunkline.topology.declarations import blaming, mistake
from trunkline.topology.documents import Document

BODY_BYTES_MAX = 256 * 1024
PAGE_DEFAULT = 100
PAGE_MAX = 1000
_VALUE_BYTES = 200  # of memory, for each value of a body, however short it is
_CODES = {400: "BadRequest", 401: "InvalidAuthenticationToken", 404: "NotFound", 409: "Conflict"}

T = TypeVar("T")


@dataclass(eq=False, repr=False)
class Call:
    namespace: Namespace
    request: web.Request
    grant: Grant
    tenant: str
    id: ResourceId
    tail: str
    view: View  # of the catalogue

    @property
    def actor(self) -> Actor:
        return actor_of(self.request, self.grant, "resource-manager", self.require_manage)

    def require_manage(self) -> None:
        if not self.grant.allows("", Right.MANAGE):
            error = unauthorized("", Right.MANAGE, "use Resource Manager")
            raise Refusal(403, "AuthorizationFailed", error.description)

    async def content(self, bytes_max: int) -> bytes:
        content = await read_body(self.request, bytes_max, too_large=Fault.ARGUMENT)
        values = sum(map(content.count, (b",", b"[", b"{")))
        take_until_answered(self.request, _VALUE_BYTES * values)
        return content

    async def body(self) -> Document:
        return read_object(text_of(await self.content(BODY_BYTES_MAX)))

    async def edit(self, edits: Callable[[Draft, View], Awaitable[T]]) -> T:
        """All or none. `edits` runs again if another node got in first."""

        async def with_view(draft: Draft) -> T:
            return await edits(draft, replace(self.view, source=draft))

        return await self.namespace.administration.by(self.actor).edit_slowly(with_view)

    def page(self, items: Iterable[T], name: Callable[[T], str]) -> tuple[list[T], Document]:
        """With the link to the next, which goes on from a name, so no deletion hides another."""
        query = self.request.query
        skip, top = (
            self._number("$skip", 0, 0),
            min(self._number("$top", PAGE_DEFAULT, 1), PAGE_MAX),
        )
        after = query.get("$skiptoken", "")
        later = (each for each in items if name(each).lower() > after)
        chosen = nsmallest(skip + top + 1, later, key=lambda each: name(each).lower())[skip:]
        if len(chosen) <= top:
            return chosen, {}
        onward = {"$top": str(top), "$skiptoken": name(chosen[top - 1]).lower()}
        onward["api-version"] = query.get("api-version", "")
        return chosen[:top], {
            "nextLink": f"{origin_of(self.request)}{self.request.rel_url.with_query(onward)}"
        }

    def listing(self, documents: Iterable[Document]) -> Document:
        chosen, more = self.page(documents, lambda each: each["name"])
        return {"value": chosen, **more}

    def _number(self, name: str, default: int, least: int) -> int:
        text = self.request.query.get(name, str(default))
        if not re.fullmatch(r"[0-9]{1,10}", text) or int(text) < least:
            raise mistake(f"{name} must be a whole number, {least} or more.")
        return int(text)


Handler = Callable[[Call], Awaitable[Document | web.Response]]
Routes = dict[str, dict[str, Handler]]  # by a path's shape, and then by method


async def get(call: Call) -> Document:
    return call.view.require(call.id)


async def exists(call: Call) -> web.Response:
    call.view.require(call.id)
    return web.Response(status=204)


def deleted(was_there: bool) -> web.Response:
    return web.Response(status=200 if was_there else 204)


def origin_of(request: web.Request) -> str:
    """The port always speaks TLS, and a request without has come through a proxy that did."""
    return f"https://{request.host}"


def text_of(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise mistake("The body is not UTF-8.") from None


def read_object(text: str) -> Document:
    with blaming("The body"):
        document: Document = expect(parse_json(text), dict)
    return document


def part(document: Document, *path: str) -> Any:
    """As `Resource.value` is for a template."""
    value: Any = document
    with blaming(".".join(path[:-1])):
        for name in path:
            value = None if value is None else member(expect(value, dict), name)
    return value


def object_in(document: Document, *path: str) -> Document:
    value = part(document, *path)
    with blaming(".".join(path)):
        return {} if value is None else expect(value, dict)


def answer(document: object, status: int = 200, headers: Document | None = None) -> web.Response:
    return web.Response(
        body=json.dumps(document, separators=(",", ":")).encode(),
        status=status,
        content_type="application/json",
        charset="utf-8",
        headers=HEADERS | (headers or {}),
    )


def refusal_answer(error: BusError) -> web.Response:
    refusals.count(error.fault)
    status = error.status if isinstance(error, Refusal) else error.fault.status
    code = (
        error.code if isinstance(error, Refusal) else _CODES.get(status, error.fault.name.title())
    )
    headers = {"WWW-Authenticate": 'Bearer error="invalid_token"'} if status == 401 else None
    return answer({"error": {"code": code, "message": error.description}}, status, headers)
