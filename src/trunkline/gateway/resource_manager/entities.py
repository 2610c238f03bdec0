"""Queues, topics, subscriptions and rules. A PUT answers 200 even when it creates, as on Azure."""

from collections.abc import Sequence

from aiohttp import web

from trunkline.gateway.resource_manager.calls import Call, Routes, deleted, get, object_in
from trunkline.gateway.resource_manager.ids import ResourceId, shape_of
from trunkline.gateway.resource_manager.view import SIZE, View, name_of, with_spellings
from trunkline.model.admin.applying import declare
from trunkline.model.admin.draft import Draft
from trunkline.model.admin.pacing import paced
from trunkline.model.catalogue import Entity
from trunkline.servicebus.atom_xml import write_time_ms
from trunkline.servicebus.entities import EntityCounts, Kind
from trunkline.servicebus.rule_descriptions import Rule
from trunkline.templates import resources
from trunkline.templates.resources import KINDS, RULE
from trunkline.topology.declarations import Declaration, Manifest, mistake
from trunkline.topology.documents import Document, same_rule


def refuse_remarks(remarks: Sequence[str]) -> None:
    """An answer has no place for them, and a tool sends only properties that mean something."""
    if unknown := [each.replace(" is ignored.", ".") for each in remarks if " is ignored." in each]:
        raise mistake(f"Trunkline does not support this. {' '.join(unknown[:3])}")


async def _list(call: Call) -> Document:
    catalogue = call.namespace.catalogue
    call.view.require(call.id)
    if call.id.type in KINDS:
        found = catalogue.subscriptions(_require(call.view, call.id).id)
    else:
        kind = KINDS[f"{call.id.type}/{call.tail}"]
        found = [each for each in catalogue.entities() if each.kind is kind]
    chosen, more = call.page(found, name_of)
    return {"value": await _counted(call, call.id, chosen), **more}


async def _get(call: Call) -> Document:
    (document,) = await _counted(call, call.id.parent, [_require(call.view, call.id)])
    return document


async def _put(call: Call) -> Document:
    kind, given = KINDS[call.id.type], object_in(await call.body(), "properties")
    remarks: list[str] = []
    stated = resources.read_settings(kind, given, remarks)
    refuse_remarks(remarks)

    async def edits(draft: Draft, view: View) -> Entity:
        view.require_parents(call.id)
        path, wanted = view.path_of(call.id), dict(stated)
        if old := view.entity(call.id):
            # `az` and the SDKs put back what they were shown, which may be all partitions' size.
            shown = view.settings_json(old.description).get(SIZE)
            if shown and wanted.get("max_size_mb") == shown:
                wanted["max_size_mb"] = old.description.max_size_mb
        declaration = Declaration(f"The {kind} '{path}'", path, kind, wanted, kept=resources.KEPT)
        await declare(draft, Manifest((declaration,), premium=view.is_premium))
        return draft.declare(path, with_spellings(draft.require(path).description, given))

    (document,) = await _counted(call, call.id.parent, [await call.edit(edits)])
    return document


async def _delete(call: Call) -> web.Response:
    async def edits(draft: Draft, view: View) -> bool:
        view.require_parents(call.id)
        if entity := view.entity(call.id):
            draft.delete(entity.path)
        return entity is not None

    return deleted(await call.edit(edits))


async def _list_rules(call: Call) -> Document:
    chosen, more = call.page(_require(call.view, call.id).rules, lambda rule: rule.name)
    return {"value": [call.view.rule_json(call.id, rule) async for rule in paced(chosen)], **more}


async def _put_rule(call: Call) -> Document:
    remarks: list[str] = []
    rule = resources.read_rule(call.id.name, object_in(await call.body(), "properties"), remarks)
    refuse_remarks(remarks)

    async def edits(draft: Draft, view: View) -> Document:
        path, old = _require(view, call.id.parent).path, view.rule(call.id)
        if old is None:  # only a new rule ends $Default
            where = f"The subscription '{path}'"
            added = Declaration(where, path, Kind.SUBSCRIPTION, None, (rule,), adds_rules=True)
            await declare(draft, Manifest((added,)))
        elif not same_rule(old, changed := _with_unchanged_parts(rule, old)):
            draft.update_rule(path, changed)
        return view.require(call.id)

    return await call.edit(edits)


async def _delete_rule(call: Call) -> web.Response:
    async def edits(draft: Draft, view: View) -> bool:
        subscription = _require(view, call.id.parent)
        if rule := view.rule(call.id):
            draft.remove_rule(subscription.path, rule.name)
        return rule is not None

    return deleted(await call.edit(edits))


def _with_unchanged_parts(new: Rule, old: Rule) -> Rule:
    """Resource Manager shows no parameters and no types. Putting back a part must not drop them."""
    shown, before = resources.rule_json(new), resources.rule_json(old)
    action = old.action if shown.pop("action") == before.pop("action") else new.action
    return Rule(old.name, old.filter if shown == before else new.filter, action)


def _require(view: View, resource: ResourceId) -> Entity:
    view.require_parents(resource)
    if entity := view.entity(resource):
        return entity
    raise view.missing(resource)


async def _counted(call: Call, parent: ResourceId, found: Sequence[Entity]) -> list[Document]:
    documents = []
    async for entity, counts in paced(zip(found, await call.namespace.counts(found), strict=True)):
        documents.append(document := call.view.entity_json(parent, entity))
        if entity.kind is Kind.TOPIC:
            subscriptions = call.namespace.catalogue.subscriptions(entity.id)
            document["properties"]["subscriptionCount"] = len(subscriptions)
        if not counts.limited:  # no count is better than one that is too low
            document["properties"] |= _counts_json(entity.kind, counts)
    return documents


def _counts_json(kind: Kind, counts: EntityCounts) -> Document:
    details = {
        "activeMessageCount": counts.active,
        "deadLetterMessageCount": counts.dead_letter,
        "scheduledMessageCount": counts.scheduled,
        "transferMessageCount": counts.transfer,
        "transferDeadLetterMessageCount": counts.transfer_dead_letter,
    }
    shown: Document = {"countDetails": details, "accessedAt": write_time_ms(counts.accessed_ms)}
    if kind is not Kind.TOPIC:
        shown["messageCount"] = counts.total
    if kind is not Kind.SUBSCRIPTION:
        shown["sizeInBytes"] = counts.size_bytes
    return shown


ROUTES: Routes = {
    **{shape_of(kind): {"GET": _get, "PUT": _put, "DELETE": _delete} for kind in KINDS},
    **{shape_of(kind).removesuffix("/*"): {"GET": _list} for kind in KINDS},
    shape_of(RULE): {"GET": get, "PUT": _put_rule, "DELETE": _delete_rule},
    shape_of(RULE).removesuffix("/*"): {"GET": _list_rules},
}
