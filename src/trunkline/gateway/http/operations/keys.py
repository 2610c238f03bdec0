"""The keys of the namespace, and those of one entity."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from aiohttp import web

from trunkline.gateway.http.operations.calls import Api, Call, ForbiddenError
from trunkline.model.admin.draft import Draft
from trunkline.model.admin.entity_checks import invalid
from trunkline.model.admin.pacing import paced
from trunkline.model.admin.versions import require_version, version_of
from trunkline.model.audit.records import new_record
from trunkline.model.catalogue import Entity
from trunkline.servicebus.entities import AuthorizationRule, Kind, Right
from trunkline.servicebus.errors import Fault, entity_not_found
from trunkline.servicebus.field_errors import blaming

RATE_MAX = 1_000_000_000


def routes(api: Api) -> list[web.RouteDef]:
    return [
        api.route("POST", "keys", _list),
        api.route("POST", "key", _create),
        api.route("POST", "key/update", _update),
        api.route("POST", "key/rotate", _rotate),
        api.route("POST", "key/delete", _delete),
    ]


async def _list(call: Call) -> dict[str, Any]:
    """`all` adds the keys of every entity to the namespace's."""
    owner, catalogue = await _owner(call), call.namespace.catalogue
    everyones, secrets = call.fields.flag("all"), call.fields.flag("secrets")
    call.fields.finish()
    if secrets and call.is_login:  # or whoever stole a login would have a key that outlasts it
        raise ForbiddenError(Fault.UNAUTHORIZED, "A secret is shown here only when it is made.")
    if owner and everyones:
        raise invalid("Give either 'entity' or 'all'.")
    entities: Iterable[Entity] = [owner] if owner else catalogue.entities() if everyones else ()
    keys = [_key_json(key, None, secrets) for key in (() if owner else catalogue.keys)]
    for entity in entities:
        keys += [_key_json(key, entity, secrets) for key in entity.description.authorization_rules]
    now_ms, trail = call.namespace.clock.now_ms(), call.namespace.administration.trail
    async for key in paced(keys if secrets else ()):
        about = {"entity": key["entity"], "key": key["name"]}
        trail.add(new_record(now_ms, call.actor, "key.shown", about))
    return {"keys": keys}


async def _create(call: Call) -> dict[str, Any]:
    owner, fields = await _owner(call), call.fields
    name, rights, rate = fields.required("name"), _rights(call) or (), _rate(call)
    given = [fields.text(each) for each in ("primary_key", "secondary_key")]
    fields.finish()
    if "" in given:  # as from a variable that was not set. It must not become a random secret
        raise invalid("A secret is empty.")
    if not rights:
        raise fields.refusal("rights", "must have some of Send, Listen and Manage.")
    if owner and owner.kind is Kind.SUBSCRIPTION:
        raise fields.refusal("entity", "is a subscription, which has no keys. Name its topic.")
    secrets = given[0] or "", given[1] or ""
    with nullcontext() if any(secrets) else blaming("name"):  # nothing else is left to be wrong
        key = await call.editor.add_key(name, rights, _path(owner), secrets, rate)
    return _key_json(key, owner, True)


async def _update(call: Call) -> dict[str, Any]:
    owner = await _owner(call)
    name, rights, rate = call.fields.required("name"), _rights(call), _rate(call)
    version = call.fields.text("version")
    call.fields.finish()

    def edits(draft: Draft) -> AuthorizationRule:
        old = draft.require_key(name, _path(owner))
        require_version(old, version)
        new_rights = old.rights if rights is None else frozenset(rights)
        return draft.put_key(
            replace(old, rights=new_rights, messages_per_second=rate), _path(owner)
        )

    return _key_json(await call.editor.edit(edits), owner, False)


async def _rotate(call: Call) -> dict[str, Any]:
    owner = await _owner(call)
    name, revoke = call.fields.required("name"), call.fields.flag("revoke")
    version = call.fields.text("version")
    call.fields.finish()
    return _key_json(await call.editor.rotate_key(name, revoke, _path(owner), version), owner, True)


async def _delete(call: Call) -> None:
    owner, name = await _owner(call), call.fields.required("name")
    call.fields.finish()
    await call.editor.remove_key(name, _path(owner))


async def _owner(call: Call) -> Entity | None:
    """None for the namespace, whose keys open everything and so need Manage on everything."""
    if call.fields.text("entity") is None:
        call.require("", Right.MANAGE)
        return None
    if not (path := call.path()):
        raise invalid("'entity' names no entity.")
    call.require(path, Right.MANAGE)
    if call.namespace.catalogue.find(path) is None:
        await call.namespace.refresh()
    entity = call.namespace.catalogue.find(path)  # a hybrid connection too
    if entity is None:
        with blaming("entity", "does not exist."):
            raise entity_not_found(path)
    return entity


def _path(owner: Entity | None) -> str | None:
    return owner.path if owner else None


def _rights(call: Call) -> list[Right] | None:
    texts = call.fields.texts("rights", 2 * len(Right))
    try:
        return None if texts is None else [Right(text.capitalize()) for text in texts]
    except ValueError:
        raise invalid("A right is Send, Listen or Manage.") from None


def _rate(call: Call) -> int | None:
    return call.fields.number("messages_per_second", 0, RATE_MAX)


def _key_json(key: AuthorizationRule, owner: Entity | None, secrets: bool) -> dict[str, Any]:
    shown = ["name", "messages_per_second", "created_ms", "modified_ms"]
    shown += ["primary_key", "secondary_key"] * secrets
    facts = {name: getattr(key, name) for name in shown}
    return facts | {"entity": _path(owner), "rights": key.listed_rights, "version": version_of(key)}
