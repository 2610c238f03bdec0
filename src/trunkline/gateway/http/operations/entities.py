"""Creating, changing and deleting entities and rules, and trying a rule out."""

from dataclasses import replace
from typing import Any

from aiohttp import web

from trunkline.amqp.message import Message
from trunkline.gateway.http.operations import entity_json
from trunkline.gateway.http.operations.calls import Api, Call
from trunkline.gateway.http.operations.composing import compose
from trunkline.gateway.http.operations.fields import Fields
from trunkline.model.admin.draft import Draft, find_rule, new_targets
from trunkline.model.admin.entity_checks import invalid
from trunkline.model.catalogue import Entity
from trunkline.model.messages.edits import Edits
from trunkline.rules.facts import Facts
from trunkline.rules.router import Router, validate
from trunkline.servicebus.entities import EntityDescription, Kind, Right, new_description
from trunkline.servicebus.message_json import describe


def routes(api: Api) -> list[web.RouteDef]:
    return [
        api.route("GET", "defaults", _defaults),
        api.route("GET", "form", _form),
        api.route("POST", "entity", _create),
        api.route("PATCH", "entity", _update),
        api.route("DELETE", "entity", _delete),
        api.route("POST", "rule", _add_rule),
        api.route("PUT", "rule", _update_rule),
        api.route("DELETE", "rule", _remove_rule),
        api.route("POST", "rule/try", _try_rule),
    ]


async def _defaults(call: Call) -> dict[Kind, Any]:
    return {kind: entity_json.settings_json(_new(call, kind, {})) for kind in entity_json.SETTINGS}


async def _form(call: Call) -> dict[Kind, Any]:
    return {kind: entity_json.form_json(kind) for kind in entity_json.SETTINGS}


async def _create(call: Call) -> dict[str, str]:
    path, kind = call.path(), call.fields.required("kind")
    call.require(path, Right.MANAGE)
    if kind not in entity_json.SETTINGS:
        raise invalid(f"'kind' must be one of {', '.join(entity_json.SETTINGS)}.")
    description = _new(
        call, Kind(kind), entity_json.read_settings(Kind(kind), call.fields.part("settings"))
    )
    call.fields.finish()
    _require_targets(call, None, description)
    return {"path": (await call.editor.create(path, description)).path}


async def _update(call: Call) -> dict[str, Any]:
    path = (await call.entity(Right.MANAGE)).path
    settings = call.fields.part("settings")

    def edits(draft: Draft) -> Entity:
        old = draft.require(path)
        description = replace(old.description, **entity_json.read_settings(old.kind, settings))
        call.fields.finish()
        _require_targets(call, old, description)
        return draft.update(path, description)

    entity = await call.editor.edit(edits)
    return {"settings": entity_json.settings_json(entity.description)}


async def _delete(call: Call) -> None:
    entity = await call.entity(Right.MANAGE)
    call.fields.finish()
    await call.editor.delete(entity.path, entity.id)


async def _add_rule(call: Call) -> None:
    entity = await call.entity(Right.MANAGE)
    rule = entity_json.read_rule(call.fields, None)
    call.fields.finish()
    await call.editor.add_rule(entity.path, rule)


async def _update_rule(call: Call) -> None:
    entity = await call.entity(Right.MANAGE)
    rule = entity_json.read_rule(call.fields, find_rule(entity, call.fields.required("name")))
    call.fields.finish()
    await call.editor.update_rule(entity.path, rule)


async def _remove_rule(call: Call) -> None:
    entity = await call.entity(Right.MANAGE)
    name = call.fields.required("name")
    call.fields.finish()
    await call.editor.remove_rule(entity.path, name)


async def _try_rule(call: Call) -> dict[str, Any]:
    """It uses the brokers' own router. Nothing is stored."""
    entity = await call.entity(Right.LISTEN)
    rule = entity_json.read_rule(call.fields, find_rule(entity, call.fields.required("name")))
    now_ms = call.namespace.clock.now_ms()
    sample = compose(call.fields.part("message") or Fields({}))
    call.fields.finish()
    validate(rule)
    message = Message.decode(sample)
    for match in Router({0: [rule]}).route(Facts(message, 1, now_ms, len(sample))):
        if match.failure is not None:
            return {"matches": False, "failure": match.failure[1]}
        if changes := match.changes:
            Edits(
                changes.properties,
                changes.application,
                changes.removed,
                changes.ttl_ms,
                changes.partition_key,
            ).apply(message, now_ms)
        return {"matches": True, "message": describe(message.encode())}
    return {"matches": False}


def _new(call: Call, kind: Kind, stated: dict[str, Any]) -> EntityDescription:
    return new_description(kind, stated, call.namespace.administration.premium)


def _require_targets(call: Call, old: Entity | None, description: EntityDescription) -> None:
    for target in new_targets(old, description).values():
        call.require(target, Right.MANAGE)
