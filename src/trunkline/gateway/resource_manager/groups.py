"""Subscriptions, providers and resource groups. None has any effect on the namespace."""

import re
from typing import Any

from aiohttp import web

from trunkline.gateway.resource_manager import inventory
from trunkline.gateway.resource_manager.calls import Call, Routes, answer, deleted, exists, get
from trunkline.gateway.resource_manager.ids import GROUP, ResourceId, shape_of
from trunkline.gateway.resource_manager.view import View
from trunkline.model.admin.draft import Draft
from trunkline.templates.deployment import PROVIDER, Environment
from trunkline.templates.resources import NAMESPACE
from trunkline.templates.values import expect, member
from trunkline.topology.declarations import blaming, mistake
from trunkline.topology.documents import Document

SUBSCRIPTION = "subscriptions/*"
TAGS_MAX = 50
_TAG_NAME_CHARS_MAX = 512
_TAG_VALUE_CHARS_MAX = 256
_NAME = re.compile(r"[\w.()-]{1,90}")
_SUBSCRIPTION_ID = re.compile(r"[\w-]{1,90}", re.ASCII)
_LOCATION = re.compile(r"[\w-]{1,90}")
_PROVIDERS = (PROVIDER, "Microsoft.Resources")


def check_name(resource: ResourceId) -> None:
    """Before it enters the inventory, whose keys and ids are made of these."""
    if not _SUBSCRIPTION_ID.fullmatch(resource.subscription):
        raise mistake("The subscription's id is not valid. Any GUID will do.")
    if not _NAME.fullmatch(resource.name):
        raise mistake(
            f"{resource.name[:100]!r} is not a valid name. Use up to 90 letters, digits "
            "and . - _ ( )"
        )


def read_location(given: Any) -> str:
    """`West Europe` is `westeurope`."""
    location = given.lower().replace(" ", "") if isinstance(given, str) else ""
    if not _LOCATION.fullmatch(location):
        raise mistake("location is required. Any will do, such as westeurope.")
    return location


def read_tags(given: Any) -> dict[str, str]:
    with blaming("tags"):
        tags = {
            name: str(expect("" if value is None else value, str, int, bool))
            for name, value in expect(given or {}, dict).items()
        }
        if len(tags) > TAGS_MAX or any(
            len(name) > _TAG_NAME_CHARS_MAX or len(value) > _TAG_VALUE_CHARS_MAX
            for name, value in tags.items()
        ):
            raise mistake(
                f"there may be {TAGS_MAX}, with names of {_TAG_NAME_CHARS_MAX} characters and "
                f"values of {_TAG_VALUE_CHARS_MAX}."
            )
    return tags


async def list_namespaces(call: Call) -> Document:
    """A namespace is the only resource that a group can hold."""
    if call.id.group:
        call.view.require(call.id)
    return list_entries(call, NAMESPACE)


def list_entries(call: Call, kind: str) -> Document:
    found = inventory.entries(call.view.source, kind, call.id.group)
    return call.listing(call.view.entry_json(call.id.subscription, each) for each in found)


async def _tenants(call: Call) -> Document:
    return {"value": [{"id": f"/tenants/{call.tenant}", "tenantId": call.tenant}]}


async def _subscriptions(call: Call) -> Document:
    """Every id leads to the same resources, so `az` is offered that of the oldest group."""
    used = [
        inventory.id_of(each).subscription for each in inventory.entries(call.view.source, GROUP)
    ]
    chosen = dict.fromkeys(used or [Environment.subscription_id])
    return {"value": [_subscription_json(each, call.tenant) for each in chosen]}


async def _subscription(call: Call) -> Document:
    return _subscription_json(call.id.subscription, call.tenant)


def _subscription_json(subscription: str, tenant: str) -> Document:
    return {
        "id": f"/subscriptions/{subscription}",
        "subscriptionId": subscription,
        "tenantId": tenant,
        "displayName": "Trunkline",
        "state": "Enabled",
    }


async def _locations(call: Call) -> Document:
    """`az` looks up a location's display name, and keeps one that it does not find."""
    return {"value": []}


async def _providers(call: Call) -> Document:
    return {"value": [_provider_json(call, each) for each in _PROVIDERS]}


async def _provider(call: Call) -> Document:
    return _provider_json(call, PROVIDER)


def _provider_json(call: Call, name: str) -> Document:
    return {
        "id": f"/subscriptions/{call.id.subscription}/providers/{name}",
        "namespace": name,
        "registrationState": "Registered",
    }


async def _list(call: Call) -> Document:
    return list_entries(call, GROUP)


async def _put(call: Call) -> web.Response:
    given, is_patch = await call.body(), call.request.method == "PATCH"
    check_name(call.id)

    async def edits(draft: Draft, view: View) -> web.Response:
        old = view.require(call.id) if is_patch else view.show(call.id)
        kept = old if old and is_patch else {}
        location, tags = (member(given, name, kept.get(name)) for name in ("location", "tags"))
        inventory.put(
            draft, call.id, {"location": read_location(location), "tags": read_tags(tags)}
        )
        return answer(view.require(call.id), 200 if old else 201)

    if member(given, "managedBy"):
        raise mistake("managedBy is not supported. Nothing else manages a group here.")
    return await call.edit(edits)


async def _delete(call: Call) -> web.Response:
    """Its namespace goes from the inventory too. The entities and their messages stay."""

    async def edits(draft: Draft, view: View) -> None:
        if not inventory.remove(draft, call.id):
            raise view.missing(call.id)

    await call.edit(edits)
    return deleted(True)


ROUTES: Routes = {
    "tenants": {"GET": _tenants},
    "subscriptions": {"GET": _subscriptions},
    SUBSCRIPTION: {"GET": _subscription},
    f"{SUBSCRIPTION}/locations": {"GET": _locations},
    f"{SUBSCRIPTION}/providers": {"GET": _providers},
    f"{SUBSCRIPTION}/providers/{PROVIDER.lower()}": {"GET": _provider},
    f"{SUBSCRIPTION}/providers/{PROVIDER.lower()}/register": {"POST": _provider},
    f"{SUBSCRIPTION}/resources": {"GET": list_namespaces},
    f"{SUBSCRIPTION}/resourcegroups": {"GET": _list},
    shape_of(GROUP): {"GET": get, "HEAD": exists, "PUT": _put, "PATCH": _put, "DELETE": _delete},
    f"{shape_of(GROUP)}/resources": {"GET": list_namespaces},
}
