"""Authorization rules, which are the keys of the namespace, of a queue or of a topic."""

from dataclasses import replace

from aiohttp import web

from trunkline.gateway.resource_manager.calls import Call, Routes, deleted, get, object_in, part
from trunkline.gateway.resource_manager.entities import refuse_remarks
from trunkline.gateway.resource_manager.ids import ResourceId, shape_of
from trunkline.gateway.resource_manager.view import View
from trunkline.model.admin.draft import Draft
from trunkline.model.audit.records import new_record
from trunkline.servicebus.sas import new_key
from trunkline.templates import resources
from trunkline.templates.resources import KEYS
from trunkline.topology.declarations import mistake
from trunkline.topology.documents import Document

SECRET_CHARS_MIN = 16
_SECRETS = {"primarykey": "primary_key", "secondarykey": "secondary_key"}


def note_shown(call: Call, resource: ResourceId) -> None:
    """A token lasts an hour. The secrets that it fetches last, so the trail must tell of them."""
    about = {"entity": _owner(call.view, resource), "key": resource.name}
    now_ms = call.namespace.clock.now_ms()
    call.namespace.administration.trail.add(new_record(now_ms, call.actor, "key.shown", about))


async def _list(call: Call) -> Document:
    call.view.require(call.id)
    return call.listing(call.view.key_json(call.id, key) for key in call.view.keys_of(call.id))


async def _put(call: Call) -> Document:
    remarks: list[str] = []
    key = resources.read_key(call.id.name, object_in(await call.body(), "properties"), remarks)
    refuse_remarks(remarks)

    async def edits(draft: Draft, view: View) -> Document:
        view.require_parents(call.id)
        wanted = replace(view.key(call.id) or key, rights=key.rights)
        draft.put_key(wanted, _owner(view, call.id))
        return view.require(call.id)

    return await call.edit(edits)


async def _delete(call: Call) -> web.Response:
    async def edits(draft: Draft, view: View) -> bool:
        view.require_parents(call.id)
        if key := view.key(call.id):
            draft.remove_key(key.name, _owner(view, call.id))
        return key is not None

    return deleted(await call.edit(edits))


async def _list_secrets(call: Call) -> Document:
    call.require_manage()  # the catalogue has been refreshed since
    secrets = _secrets(call.view, call.id)
    note_shown(call, call.id)
    return secrets


async def _regenerate(call: Call) -> Document:
    given = await call.body()
    field, secret = _SECRETS.get(str(part(given, "keyType")).lower()), part(given, "key")
    if field is None:
        raise mistake("keyType must be PrimaryKey or SecondaryKey.")
    if secret is not None and (not isinstance(secret, str) or len(secret) < SECRET_CHARS_MIN):
        raise mistake(f"key must be text of at least {SECRET_CHARS_MIN} characters.")

    async def edits(draft: Draft, view: View) -> Document:
        view.require(call.id)
        owner = _owner(view, call.id)
        old = draft.require_key(call.id.name, owner)
        draft.put_key(replace(old, **{field: secret or new_key()}), owner)  # type: ignore[arg-type]
        return _secrets(view, call.id)

    secrets = await call.edit(edits)
    note_shown(call, call.id)
    return secrets


def _secrets(view: View, resource: ResourceId) -> Document:
    view.require_parents(resource)
    if secrets := view.secrets(resource):
        return secrets
    raise view.missing(resource)


def _owner(view: View, resource: ResourceId) -> str | None:
    return view.path_of(resource.parent) if KEYS[resource.type] else None


ROUTES: Routes = {
    **{shape_of(kind): {"GET": get, "PUT": _put, "DELETE": _delete} for kind in KEYS},
    **{shape_of(kind).removesuffix("/*"): {"GET": _list} for kind in KEYS},
    **{f"{shape_of(kind)}/listkeys": {"POST": _list_secrets} for kind in KEYS},
    **{f"{shape_of(kind)}/regeneratekeys": {"POST": _regenerate} for kind in KEYS},
}
