"""Adding, changing and removing a subscription's rules, and trying one out."""

from dataclasses import replace
from typing import Any

from aiohttp import web

from trunkline.amqp.message import Message
from trunkline.gateway.http.operations.calls import Api, Call
from trunkline.gateway.http.operations.composing import compose
from trunkline.gateway.http.operations.entity_json import read_rule
from trunkline.gateway.http.operations.fields import Fields
from trunkline.model.admin.draft import Draft, find_rule, require_rule
from trunkline.model.admin.entity_checks import check_rule_name
from trunkline.model.admin.versions import require_version
from trunkline.model.catalogue import Entity
from trunkline.model.messages.edits import Edits
from trunkline.rules.facts import Facts
from trunkline.rules.router import Router, validate
from trunkline.servicebus.entities import Right
from trunkline.servicebus.errors import Fault
from trunkline.servicebus.field_errors import FieldError, blaming
from trunkline.servicebus.message_json import describe
from trunkline.servicebus.rule_descriptions import CorrelationFilter, Rule


def routes(api: Api) -> list[web.RouteDef]:
    return [
        api.route("POST", "rule", _add),
        api.route("PUT", "rule", _update),
        api.route("DELETE", "rule", _remove),
        api.route("POST", "rule/try", _try),
    ]


async def _add(call: Call) -> None:
    """The rule that it `replaces` goes in the same commit, so no message meets both or neither."""
    path = (await call.entity(Right.MANAGE)).path
    rule, replaced = _valid(read_rule(call.fields, None)), call.fields.text("replaces")
    call.fields.finish()

    def edits(draft: Draft) -> None:
        if replaced is not None and find_rule(draft.require(path), replaced):
            draft.remove_rule(path, replaced)
        _check_new_name(draft.require(path), rule.name)
        draft.add_rule(path, rule)

    await call.editor.edit(edits)


async def _update(call: Call) -> None:
    path = (await call.entity(Right.MANAGE)).path
    name, version = call.fields.required("name"), call.fields.text("version")

    def edits(draft: Draft) -> None:
        old = require_rule(draft.require(path), name)
        rule = read_rule(call.fields, old)
        call.fields.finish()
        require_version(old, version)
        draft.update_rule(path, _valid(rule))

    await call.editor.edit(edits)


async def _remove(call: Call) -> None:
    path = (await call.entity(Right.MANAGE)).path
    name, version = call.fields.required("name"), call.fields.text("version")
    call.fields.finish()

    def edits(draft: Draft) -> None:
        require_version(require_rule(draft.require(path), name), version)
        draft.remove_rule(path, name)

    await call.editor.edit(edits)


async def _try(call: Call) -> dict[str, Any]:
    """It uses the brokers' own router. Nothing is stored. With `new`, the name is checked too."""
    entity = await call.entity(Right.LISTEN)
    rule = read_rule(call.fields, find_rule(entity, call.fields.required("name")))
    now_ms = call.namespace.clock.now_ms()
    sample = compose(call.fields.part("message") or Fields({}), now_ms).encode()
    if call.fields.flag("new"):
        _check_new_name(entity, rule.name)
    call.fields.finish()
    message = Message.decode(sample)
    for match in Router({0: [_valid(rule)]}).route(Facts(message, 1, now_ms, len(sample))):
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


def _check_new_name(subscription: Entity, name: str) -> None:
    check_rule_name(name)
    if existing := find_rule(subscription, name):
        taken = f"The rule '{existing.name}' already exists."
        raise FieldError("name", taken, taken, Fault.ALREADY_EXISTS)


def _valid(rule: Rule) -> Rule:
    with blaming("correlation" if isinstance(rule.filter, CorrelationFilter) else "sql"):
        validate(replace(rule, action=None))
    if rule.action is not None:
        with blaming("action"):
            validate(rule)
    return rule
