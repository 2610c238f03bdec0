"""The namespace as a resource.

Creating it only gives this server a name in Resource Manager, and deleting it only takes that away.
Entities, keys and messages are the same before and after.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote

from aiohttp import web

from trunkline.gateway.resource_manager import groups, inventory
from trunkline.gateway.resource_manager.calls import (
    Call,
    Routes,
    answer,
    deleted,
    get,
    object_in,
    origin_of,
    part,
)
from trunkline.gateway.resource_manager.ids import ResourceId, shape_of
from trunkline.gateway.resource_manager.view import Refusal, View
from trunkline.model.admin.draft import Draft
from trunkline.templates.deployment import PROVIDER
from trunkline.templates.resources import (
    FIREWALL,
    MIRROR,
    NAMESPACE,
    NETWORK_RULES,
    UNENFORCED,
    unenforced,
)
from trunkline.templates.values import expect
from trunkline.topology.declarations import blaming, mistake
from trunkline.topology.documents import Document

Value = Callable[..., Any]  # gives the part of a resource at a path, as `Resource.value` does

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,49}")
_TIERS = {each.lower(): each for each in ("Basic", "Standard", "Premium")}
# Said back as they were given, with their defaults. They ask for nothing that is not so.
_LABELS: Document = {"minimumTlsVersion": "1.2", "premiumMessagingPartitions": 0}
_FACTS: Document = {
    "disableLocalAuth": False,
    "publicNetworkAccess": "Enabled",
    "zoneRedundant": False,
}
_TRUST = "trustedServiceAccessEnabled"  # everything may connect, so this changes nothing
_KNOWN = {
    NAMESPACE: (
        *(*_LABELS, "ipAddressType", "provisioningState", "status", "serviceBusEndpoint"),
        *("metricId", "createdAt", "updatedAt"),
    ),
    NETWORK_RULES: (_TRUST,),
}
_LACKING = {
    f"{NAMESPACE}/disasterrecoveryconfigs": MIRROR,
    f"{NAMESPACE}/migrationconfigurations": "To move messages, use `trunkline migrate`.",
    f"{NAMESPACE}/privateendpointconnections": FIREWALL,
    f"{NAMESPACE}/ipfilterrules": FIREWALL,
    f"{NAMESPACE}/virtualnetworkrules": FIREWALL,
}
_FINISHED = f"providers/{PROVIDER}/operationStatuses"


def put_namespace(draft: Draft, view: View, resource: ResourceId, value: Value) -> None:
    view.require_parents(resource)
    groups.check_name(resource)
    if not _NAME.fullmatch(resource.name):
        raise mistake("A namespace's name has up to 50 letters, digits and hyphens.")
    old = inventory.find(draft, resource)
    if old is None and (other := view.namespace):
        raise second_namespace(other, resource.name)
    refuse_unenforced(NAMESPACE, value)
    with blaming("properties"):
        labels = {
            name: expect(value("properties", name) or default, type(default))
            for name, default in _LABELS.items()
        }
    fields: Document = {
        "location": groups.read_location(value("location")),
        "tags": groups.read_tags(value("tags")),
        "sku": _sku(value),
        "properties": _FACTS | labels,
    }
    if fields["sku"]["name"] == "Premium" and not labels["premiumMessagingPartitions"]:
        fields["properties"]["premiumMessagingPartitions"] = 1
    inventory.put(draft, resource, (old or {}) | fields)


def put_network_rules(draft: Draft, view: View, resource: ResourceId, value: Value) -> None:
    view.require(resource)
    refuse_unenforced(NETWORK_RULES, value)
    entry = inventory.find(draft, resource.parent) or {}
    trusts = str(value("properties", _TRUST)).lower() == "true"
    if trusts != entry.get("trusts_services", False):
        inventory.put(draft, resource.parent, entry | {"trusts_services": trusts})


def second_namespace(entry: Document, name: str) -> Refusal:
    own = inventory.id_of(entry)
    return Refusal(
        400,
        "OneNamespaceOnly",
        f"A Trunkline server is one namespace, and this one is '{own.name}' in the resource group "
        f"'{own.group}'. Run another server for '{name[:100]}', or first delete '{own.name}', "
        "which deletes no entity and no message.",
    )


def refuse_type(kind: str) -> Refusal | None:
    """For a part of a namespace that Azure has, and we would not enforce."""
    if kind not in _LACKING:
        return None
    return _not_enforced([f"{kind.rpartition('/')[2]}: {_LACKING[kind]}"])


def refuse_unenforced(kind: str, value: Value) -> None:
    reasons = [f"{name}: {UNENFORCED[kind][name].advice}" for name in unenforced(kind, value)]
    if not reasons:
        known = {name.lower() for name in (*_KNOWN[kind], *UNENFORCED[kind])}
        with blaming("properties"):
            given = expect(value("properties") or {}, dict)
        unknown = [name for name in given if given[name] and name.lower() not in known]
        reasons = [f"{name[:100]}: It does not know this property." for name in unknown[:10]]
    if reasons:
        raise _not_enforced(reasons)


def _not_enforced(reasons: list[str]) -> Refusal:
    text = f"Trunkline would not enforce this, so it is refused. {' '.join(reasons)}"
    return Refusal(400, "NotEnforced", text)


def _sku(value: Value) -> Document:
    with blaming("sku"):
        tier = _TIERS.get(str(value("sku", "name") or "Standard").lower())
        if tier is None:
            raise mistake(f"its name is one of {', '.join(_TIERS.values())}.")
        capacity = expect(value("sku", "capacity") or int(tier == "Premium"), int)
    return {"name": tier, "tier": tier} | ({"capacity": capacity} if capacity else {})


async def _put(call: Call) -> web.Response:
    value = partial(part, await call.body())

    async def edits(draft: Draft, view: View) -> web.Response:
        is_new = view.show(call.id) is None
        put_namespace(draft, view, call.id, value)
        if not is_new:
            return answer(view.require(call.id))
        # It is done, but Terraform waits ten seconds unless it has an operation to ask about.
        scope = f"{origin_of(call.request)}/subscriptions/{call.id.subscription}"
        version = quote(call.request.query.get("api-version", "")[:40])
        operation = f"{scope}/{_FINISHED}/finished?api-version={version}"
        headers = {"Azure-AsyncOperation": operation, "Retry-After": "1"}
        return answer(view.require(call.id), 201, headers)

    return await call.edit(edits)


async def _finished(call: Call) -> Document:
    return {"status": "Succeeded"}


async def _patch(call: Call) -> Document:
    given = await call.body()

    async def edits(draft: Draft, view: View) -> Document:
        old = view.require(call.id)
        properties = _patched(old["properties"], object_in(given, "properties"))
        merged = _patched(_patched(old, given), {"properties": properties})
        put_namespace(draft, view, call.id, partial(part, merged))
        return view.require(call.id)

    return await call.edit(edits)


def _patched(old: Document, given: Document) -> Document:
    stated = {name: each for name, each in given.items() if each is not None}
    names = {name.lower() for name in stated}
    return {name: each for name, each in old.items() if name.lower() not in names} | stated


async def _delete(call: Call) -> web.Response:
    async def edits(draft: Draft, view: View) -> bool:
        return inventory.remove(draft, call.id)

    return deleted(await call.edit(edits))


async def _check_name(call: Call) -> Document:
    name, own = str(part(await call.body(), "name")), call.view.namespace
    if not _NAME.fullmatch(name):
        return {"nameAvailable": False, "reason": "InvalidName", "message": "It is not valid."}
    if own is None:
        return {"nameAvailable": True, "reason": "None"}
    error = second_namespace(own, name)
    is_own = inventory.id_of(own).name.lower() == name.lower()
    reason = "NameInUse" if is_own else "TooManyNamespaceInCurrentSubscription"
    return {"nameAvailable": False, "reason": reason, "message": error.description}


async def _list_network_rules(call: Call) -> Document:
    return {"value": [call.view.require(call.id.child(call.tail, "default"))]}


async def _put_network_rules(call: Call) -> Document:
    value = partial(part, await call.body())

    async def edits(draft: Draft, view: View) -> Document:
        put_network_rules(draft, view, call.id, value)
        return view.require(call.id)

    return await call.edit(edits)


async def _list_none(call: Call) -> Document:
    call.view.require(call.id)
    return {"value": []}


ROUTES: Routes = {
    shape_of(NAMESPACE): {"GET": get, "PUT": _put, "PATCH": _patch, "DELETE": _delete},
    shape_of(NAMESPACE).removesuffix("/*"): {"GET": groups.list_namespaces},
    shape_of(NAMESPACE, in_group=False).removesuffix("/*"): {"GET": groups.list_namespaces},
    f"{groups.SUBSCRIPTION}/{_FINISHED.lower()}/*": {"GET": _finished},
    f"{groups.SUBSCRIPTION}/providers/{PROVIDER.lower()}/checknameavailability": {
        "POST": _check_name
    },
    shape_of(NETWORK_RULES): {"GET": get, "PUT": _put_network_rules},
    shape_of(NETWORK_RULES).removesuffix("/*"): {"GET": _list_network_rules},
    **{shape_of(kind).removesuffix("/*"): {"GET": _list_none} for kind in _LACKING},
}
