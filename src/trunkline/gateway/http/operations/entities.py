"""Creating, changing and deleting entities."""

from dataclasses import replace
from typing import Any

from aiohttp import web

from trunkline.gateway.http.operations import entity_json, forwarding, rules
from trunkline.gateway.http.operations.calls import Api, Call
from trunkline.model.admin.draft import Draft, new_targets
from trunkline.model.admin.versions import require_version, version_of
from trunkline.model.catalogue import Entity
from trunkline.servicebus.entities import SETTINGS, EntityDescription, Kind, Right, new_description
from trunkline.servicebus.errors import Fault
from trunkline.servicebus.field_errors import FieldError, blaming


def routes(api: Api) -> list[web.RouteDef]:
    return [
        api.route("GET", "defaults", _defaults),
        api.route("GET", "form", _form),
        api.route("POST", "entity", _create),
        api.route("PATCH", "entity", _update),
        api.route("DELETE", "entity", _delete),
        *forwarding.routes(api),
        *rules.routes(api),
    ]


async def _defaults(call: Call) -> dict[Kind, Any]:
    return {kind: entity_json.settings_json(_new(call, kind, {})) for kind in entity_json.SETTINGS}


async def _form(call: Call) -> dict[Kind, Any]:
    return {kind: entity_json.form_json(kind) for kind in entity_json.SETTINGS}


async def _create(call: Call) -> dict[str, str]:
    path, kind = call.path(), call.fields.required("kind")
    call.require(path, Right.MANAGE)
    if kind not in entity_json.SETTINGS:
        raise call.fields.refusal("kind", f"must be one of {', '.join(entity_json.SETTINGS)}.")
    description = _new(
        call, Kind(kind), entity_json.read_settings(Kind(kind), call.fields.part("settings"))
    )
    call.fields.finish()

    def edits(draft: Draft) -> Entity:
        if existing := draft.find(path):
            taken = f"The {existing.kind} '{existing.path}' already exists."
            raise FieldError("entity", taken, taken, Fault.ALREADY_EXISTS)
        return _with_targets_checked(call, draft, None, draft.create(path, description))

    return {"path": (await call.editor.edit(edits)).path}


async def _update(call: Call) -> dict[str, Any]:
    path = (await call.entity(Right.MANAGE)).path
    settings, version = call.fields.part("settings"), call.fields.text("version")

    def edits(draft: Draft) -> Entity:
        old = draft.require(path)
        description = replace(old.description, **entity_json.read_settings(old.kind, settings))
        call.fields.finish()
        require_version(old, version)
        return _with_targets_checked(call, draft, old, draft.update(path, description))

    entity = await call.editor.edit(edits)
    settings_now = entity_json.settings_json(entity.description)
    return {"settings": settings_now, "version": version_of(entity)}


async def _delete(call: Call) -> None:
    entity = await call.entity(Right.MANAGE)
    version = call.fields.text("version")
    call.fields.finish()
    if version is None:
        await call.editor.delete(entity.path, entity.id)
    else:
        await call.editor.edit(lambda draft: require_version(draft.delete(entity.path), version))


def _new(call: Call, kind: Kind, stated: dict[str, Any]) -> EntityDescription:
    return new_description(kind, stated, call.namespace.administration.premium)


def _with_targets_checked(call: Call, draft: Draft, old: Entity | None, new: Entity) -> Entity:
    """One at a time, so that a refusal names its field."""
    for element, target in new_targets(old, new.description).items():
        call.require(target, Right.MANAGE)
        field = next(name for name, setting in SETTINGS.items() if setting.element == element)
        alone = EntityDescription(new.kind, **{field: getattr(new.description, field)})
        with blaming(field, f"there is no queue or topic '{target}'."):
            draft.check_targets(replace(new, description=alone))
    return new
