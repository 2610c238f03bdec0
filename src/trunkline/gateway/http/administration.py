"""The administration API: entities and rules as Atom documents. Every request needs Manage."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar
from urllib.parse import quote, urlencode

from aiohttp import web

from trunkline.gateway.auth import Authority, Grant
from trunkline.gateway.http.web import actor_of, read_body
from trunkline.model.admin.draft import Draft, new_targets, require_rule
from trunkline.model.admin.editor import Editor
from trunkline.model.admin.entity_checks import invalid
from trunkline.model.admin.pacing import paced
from trunkline.model.admin.versions import VERSION, require_version
from trunkline.model.catalogue import Entity
from trunkline.routing.namespace import Namespace
from trunkline.servicebus import atom
from trunkline.servicebus.entities import (
    SETTINGS,
    STANDARD_MESSAGE_KB,
    EntityCounts,
    EntityDescription,
    Kind,
    Right,
    new_description,
)
from trunkline.servicebus.errors import BusError, Fault, entity_not_found
from trunkline.servicebus.rule_descriptions import DEFAULT_RULE, CorrelationFilter, Rule

BODY_BYTES_MAX = 256 * 1024
PAGE_DEFAULT = 100
PAGE_MAX = 1000

T = TypeVar("T", Entity, Rule)

_COLLECTIONS = {
    "$resources/queues": Kind.QUEUE,
    "$resources/topics": Kind.TOPIC,
    "$resources/hybridconnections": Kind.HYBRID_CONNECTION,
}
_SUBSCRIPTIONS = re.compile(r"(?P<topic>.+)/subscriptions", re.IGNORECASE)
_RULES = re.compile(
    r"(?P<subscription>.+?/subscriptions/[^/]+)/rules(/(?P<name>.+))?", re.IGNORECASE
)
_SCHEME_AND_HOST = re.compile(r"^[^/]*://[^/]*")
_TARGET_TOKENS = {
    "ForwardTo": "ServiceBusSupplementaryAuthorization",
    "ForwardDeadLetteredMessagesTo": "ServiceBusDlqSupplementaryAuthorization",
}
# An update replaces every field but these: SDKs may not know them, or they are fixed.
_KEPT_UNLESS_STATED = (
    *(field for field, setting in SETTINGS.items() if setting.own or setting.fixed),
    "max_message_size_kb",
)


def routes(
    namespace: Namespace,
    authority: Authority,
    listener_count: Callable[[Entity], int] = lambda _: 0,
) -> list[web.RouteDef]:
    """It takes every path, so it goes after all other routes."""
    api = AdminApi(namespace, authority, listener_count)
    return [web.route("*", "/{path:.*}", api.handle)]


class AdminApi:
    def __init__(
        self, namespace: Namespace, authority: Authority, listener_count: Callable[[Entity], int]
    ) -> None:
        self._namespace = namespace
        self._catalogue = namespace.catalogue
        self._administration = namespace.administration
        self._authority = authority
        self._listener_count = listener_count

    async def handle(self, request: web.Request) -> web.Response:
        path = request.path.strip("/")
        token = request.headers.get("Authorization")
        grant = await self._authority.authorize(token, path, Right.MANAGE)
        if request.method not in ("GET", "PUT", "DELETE"):
            raise BusError(Fault.NOT_ALLOWED, f"{request.method} does nothing at this path.")
        _refuse_conditions(request)
        actor = actor_of(request, grant, "atom", lambda: grant.require(path, Right.MANAGE))
        editor = self._administration.by(actor)
        if rules := _RULES.fullmatch(path):
            return await self._rules(request, editor, rules["subscription"], rules["name"])
        if request.method == "GET":
            return await self._get(request, path)
        if request.method == "PUT":
            return await self._put(request, editor, path, grant)
        await editor.edit(lambda draft: require_version(draft.delete(path), _version(request)))
        return web.Response()

    async def _get(self, request: web.Request, path: str) -> web.Response:
        if path.lower() == "$namespaceinfo":
            identity, premium = self._catalogue.identity, self._administration.premium
            url = _url(request, path)
            return _atom(atom.namespace_entry(url, identity.name, identity.created_ms, premium))
        if kind := _COLLECTIONS.get(path.lower()):
            entities = [entity for entity in self._catalogue.entities() if entity.kind is kind]
        elif listing := _SUBSCRIPTIONS.fullmatch(path):
            topic = self._require(listing["topic"], Kind.TOPIC)
            entities = list(self._catalogue.subscriptions(topic.id))
        else:
            (entry,) = await self._entries(request, [self._require(path)])
            return _atom(entry)
        page = _Page(request, len(entities))
        return self._feed(page, await self._entries(request, page.cut(entities)))

    async def _put(
        self, request: web.Request, editor: Editor, path: str, grant: Grant
    ) -> web.Response:
        wanted = atom.parse_entity_request(await _read_body(request))
        updating = "If-Match" in request.headers
        target_grants = await self._target_grants(request, wanted)

        def edits(draft: Draft) -> Entity:
            old = draft.require(path) if updating else None
            if old is not None:
                require_version(old, _version(request))
            description = self._created(wanted) if old is None else self._updated(old, wanted)
            for field, target in new_targets(old, description).items():
                if not grant.allows(target, Right.MANAGE):
                    target_grants.get(field, grant).require(target, Right.MANAGE)
            if updating:
                return draft.update(path, description)
            if wanted.rule is None:
                return draft.create(path, description)
            first_rule = replace(wanted.rule, name=wanted.rule.name or DEFAULT_RULE.name)
            return draft.create(path, description, [first_rule])

        (entry,) = await self._entries(request, [await editor.edit(edits)])
        return _atom(entry, 200 if updating else 201)

    async def _target_grants(
        self, request: web.Request, wanted: atom.EntityRequest
    ) -> dict[str, Grant]:
        """Some SDKs sign the request for its entity alone, and add a token for each target."""
        targets = new_targets(None, EntityDescription(wanted.kind, **wanted.stated))
        return {
            field: await self._authority.verify_token(request.headers[header], targets[field])
            for field, header in _TARGET_TOKENS.items()
            if field in targets and request.headers.get(header)
        }

    def _created(self, wanted: atom.EntityRequest) -> EntityDescription:
        premium = self._administration.premium
        description = new_description(wanted.kind, wanted.stated, premium)
        if description.max_message_size_kb > STANDARD_MESSAGE_KB and not (
            premium or wanted.allows_large_messages
        ):
            raise invalid(
                "This namespace answers as Azure's Standard tier, which creates no entity with "
                f"MaxMessageSizeInKilobytes above {STANDARD_MESSAGE_KB}. Raise the size by an "
                'update, or set tier = "premium" under [namespace] in the configuration file.'
            )
        return description

    def _updated(self, old: Entity, wanted: atom.EntityRequest) -> EntityDescription:
        kept = {field: getattr(old.description, field) for field in _KEPT_UNLESS_STATED}
        description = EntityDescription(wanted.kind, **kept | wanted.stated)
        if description.max_size_mb == self._as_reported(old).max_size_mb:
            return replace(description, max_size_mb=old.description.max_size_mb)
        return description

    def _as_reported(self, entity: Entity) -> EntityDescription:
        """Azure's Standard tier takes the size of one partition, and reports that of all."""
        description = entity.description
        if description.targets:
            description = replace(
                description,
                forward_to=_lower_host(description.forward_to),
                forward_dead_letters_to=_lower_host(description.forward_dead_letters_to),
            )
        if len(entity.stores) <= 1 or self._catalogue.partition_count:
            return description
        return replace(description, max_size_mb=description.max_size_mb * len(entity.stores))

    async def _rules(
        self, request: web.Request, editor: Editor, path: str, name: str | None
    ) -> web.Response:
        def checked(draft: Draft, name: str) -> Draft:
            subscription = draft.require(path, Kind.SUBSCRIPTION)
            require_version(require_rule(subscription, name), _version(request))
            return draft

        if request.method == "PUT":
            rule = atom.parse_rule_request(await _read_body(request))
            rule = replace(rule, name=name or rule.name)  # Go's SDK may name it only in the body
            if "If-Match" in request.headers:
                new, status = rule, 200
                rule = await editor.edit(lambda it: checked(it, new.name).update_rule(path, new))
            else:
                rule, status = await editor.add_rule(path, rule), 201
            return _atom(self._rule_entry(request, self._require(path), rule), status)
        if request.method == "DELETE":
            doomed = name or ""
            await editor.edit(lambda it: checked(it, doomed).remove_rule(path, doomed))
            return web.Response()
        subscription = self._require(path, Kind.SUBSCRIPTION)
        if name:
            return _atom(self._rule_entry(request, subscription, require_rule(subscription, name)))
        page = _Page(request, len(subscription.rules))
        rules = page.cut(subscription.rules)
        entries = [self._rule_entry(request, subscription, rule) async for rule in paced(rules)]
        return self._feed(page, entries)

    def _rule_entry(self, request: web.Request, subscription: Entity, rule: Rule) -> str:
        url = _url(request, f"{subscription.path}/Rules/{rule.name}")
        return atom.stored_rule_entry(url, self._catalogue.name, rule)

    def _require(self, path: str, kind: Kind | None = None) -> Entity:
        entity = self._catalogue.find(path)
        if entity is None or kind not in (None, entity.kind):
            raise entity_not_found(path)
        return entity

    async def _entries(self, request: web.Request, entities: list[Entity]) -> list[str]:
        """The entities are all of one kind."""
        if entities and entities[0].stores:
            counts = await self._namespace.counts(entities)
        else:
            counts = [EntityCounts() for _ in entities]
        return [
            atom.entity_entry(
                _url(request, entity.path), self._catalogue.name, self._report(entity, counted)
            )
            async for entity, counted in paced(zip(entities, counts, strict=True))
        ]

    def _report(self, entity: Entity, counts: EntityCounts) -> atom.EntityReport:
        subscriptions = self._catalogue.subscriptions(entity.id)
        filters = [rule.filter for subscription in subscriptions for rule in subscription.rules]
        correlations = sum(isinstance(each, CorrelationFilter) for each in filters)
        is_relay = entity.kind is Kind.HYBRID_CONNECTION
        # To Azure, making a subscription is a use of it, and of its topic.
        made = [entity] if entity.kind is Kind.SUBSCRIPTION else subscriptions
        counts.accessed_ms = max([counts.accessed_ms, *(each.created_ms for each in made)])
        return atom.EntityReport(
            entity.name,
            self._as_reported(entity),
            counts,
            entity.created_ms,
            entity.updated_ms,
            subscription_count=len(subscriptions),
            sql_filter_count=len(filters) - correlations,
            correlation_filter_count=correlations,
            listener_count=self._listener_count(entity) if is_relay else 0,
        )

    def _feed(self, page: "_Page", entries: list[str]) -> web.Response:
        now_ms = self._namespace.clock.now_ms()
        feed = atom.feed(page.url, page.title, now_ms, entries, page.next_url)
        return _atom(feed, content_type=atom.FEED_TYPE)


class _Page:
    def __init__(self, request: web.Request, total: int) -> None:
        path = request.path.strip("/")
        self._skip = _query_number(request, "$skip", default=0, least=0)
        self._top = min(_query_number(request, "$top", default=PAGE_DEFAULT, least=1), PAGE_MAX)
        after = self._skip + self._top
        self.title = path.rpartition("/")[2].capitalize()
        self.url = _url(request, path, {"$skip": self._skip, "$top": self._top})
        more = _url(request, path, {"$skip": after, "$top": self._top})
        self.next_url = more if after < total else None

    def cut(self, items: Sequence[T]) -> list[T]:
        ordered = sorted(items, key=lambda item: item.name.lower())
        return ordered[self._skip : self._skip + self._top]


async def _read_body(request: web.Request) -> bytes:
    return await read_body(request, BODY_BYTES_MAX, too_large=Fault.ARGUMENT)


def _query_number(request: web.Request, name: str, default: int, least: int) -> int:
    # The Go SDK joins a query to another with its question mark still on.
    text = request.query.get(name) or request.query.get(f"?{name}")
    if not text:
        return default
    if not re.fullmatch(r"[0-9]{1,10}", text) or int(text) < least:
        raise invalid(f"{name} must be a whole number, {least} or more.")
    return int(text)


def _version(request: web.Request) -> str | None:
    """Azure's clients know only `*`. Ours may give a version from the operations API."""
    version = request.headers.get("If-Match", "*").strip('"')
    return None if version == "*" else version


def _refuse_conditions(request: web.Request) -> None:
    """To ignore one would change or list more than was asked for."""
    version = _version(request)
    if version is not None and (request.method == "GET" or not VERSION.fullmatch(version)):
        raise invalid("If-Match can only be *, or for a change a version. Entities have no ETag.")
    for name in request.query:
        if name.startswith("$") and name not in ("$skip", "$top") and request.query[name]:
            raise invalid(f"{name[:50]} is not supported. A listing takes only $skip and $top.")


def _lower_host(target: str | None) -> str | None:
    return target and _SCHEME_AND_HOST.sub(lambda found: found[0].lower(), target)


def _url(request: web.Request, path: str, page: dict[str, int] | None = None) -> str:
    """SDKs cut names out of these URLs, and expect the form in which they asked.

    The JavaScript SDK does not unescape them. The REST client looks for its own `/subscriptions`
    and `/rules`, and takes any query for a part of the name.
    """
    segments = request.path.split("/")
    if "subscriptions" in segments:
        topic, marker, rest = path.partition("/Subscriptions/")
        rest = rest.replace("/Rules/", "/rules/") if "rules" in segments else rest
        path = topic + marker.lower() + rest
    version = request.query.get("api-version", "")[:20]
    query = urlencode({**({"api-version": version} if version else {}), **(page or {})})
    url = f"{request.scheme}://{request.host}/{quote(path, safe='/$+')}"
    return f"{url}?{query}" if query else url


def _atom(document: str, status: int = 200, content_type: str = atom.ENTRY_TYPE) -> web.Response:
    headers = {"Content-Type": content_type, "Cache-Control": "no-store"}  # it may hold keys
    return web.Response(status=status, body=document.encode(), headers=headers)
