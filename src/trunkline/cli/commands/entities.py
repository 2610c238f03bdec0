"""`trunkline queue` and `trunkline topic`, with subscriptions."""

from contextlib import suppress
from typing import Annotated, Any

import typer

from trunkline.cli.commands import consequences, entity_options, options, rule_options, rules
from trunkline.cli.commands.entity_options import with_settings
from trunkline.cli.display import confirm, counted, print_fields, print_list, print_result, tell
from trunkline.cli.target import Target, find_target
from trunkline.remote.administration import RemoteAdministration
from trunkline.remote.operator import RemoteOperator
from trunkline.server.errors import UserError
from trunkline.servicebus.addresses import subscription_path
from trunkline.servicebus.atom import EntityReport
from trunkline.servicebus.entities import SETTINGS, Kind
from trunkline.servicebus.errors import BusError, Fault, ignoring
from trunkline.servicebus.rule_descriptions import DEFAULT_RULE, Rule

queue = typer.Typer(help="Create, list, show, update and delete queues.")
topic = typer.Typer(help="Manage topics, their subscriptions, and the subscriptions' rules.")
subscription = typer.Typer(help="Create, list, show, update and delete subscriptions.")
topic.add_typer(subscription, name="subscription", no_args_is_help=True)
topic.add_typer(rules.app, name="rule", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", callback=options.checked_name)]
Existing = Annotated[
    str,
    typer.Argument(
        metavar="NAME", autocompletion=options.entity_names, callback=options.checked_name
    ),
]

_UPDATE_ATTEMPTS = 10
_COLUMNS = {
    Kind.QUEUE: ("name", "status", "active", "dead_letter", "scheduled", "size_bytes"),
    Kind.TOPIC: ("name", "status", "subscriptions", "scheduled", "size_bytes"),
    Kind.SUBSCRIPTION: ("name", "status", "active", "dead_letter"),
}


def _add_commands(app: typer.Typer, kind: Kind) -> None:
    @app.command("create", help=f"Create a {kind}.")
    @with_settings(kind)
    def create(
        name: Name,
        as_json: options.JsonOption = False,
        data: options.DataOption = None,
        ca_file: options.CaFileOption = None,
        **settings: Any,
    ) -> None:
        _create(find_target(data, ca_file), kind, name, settings, None, as_json)

    @app.command("list", help=f"List the {kind}s, with their counts.")
    def list_all(
        as_json: options.JsonOption = False,
        data: options.DataOption = None,
        ca_file: options.CaFileOption = None,
    ) -> None:
        fetch = RemoteAdministration.queues if kind is Kind.QUEUE else RemoteAdministration.topics
        _list(kind, find_target(data, ca_file).administer(fetch), as_json)

    @app.command("show", help=f"Show a {kind}'s counts and settings.")
    def show(
        name: Existing,
        as_json: options.JsonOption = False,
        data: options.DataOption = None,
        ca_file: options.CaFileOption = None,
    ) -> None:
        _show(find_target(data, ca_file), kind, name, as_json)

    @app.command("update", help="Change the settings that are named, and leave the others.")
    @with_settings(kind)
    def update(
        name: Existing,
        as_json: options.JsonOption = False,
        data: options.DataOption = None,
        ca_file: options.CaFileOption = None,
        **settings: Any,
    ) -> None:
        _update(find_target(data, ca_file), kind, name, settings, as_json)

    @app.command("delete", help=f"Delete a {kind} and all that it holds. Asks first.")
    def delete(
        name: Existing,
        yes: options.YesOption = False,
        as_json: options.JsonOption = False,
        data: options.DataOption = None,
        ca_file: options.CaFileOption = None,
    ) -> None:
        _delete(find_target(data, ca_file), kind, name, yes, as_json)


_add_commands(queue, Kind.QUEUE)
_add_commands(topic, Kind.TOPIC)


@subscription.command("create")
@with_settings(Kind.SUBSCRIPTION)
def create_subscription(
    topic: options.TopicName,
    name: Name,
    sql: options.SqlOption = None,
    match: rule_options.MatchOption = None,
    properties: rule_options.PropertyOption = None,
    action: rule_options.ActionOption = None,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
    **settings: Any,
) -> None:
    """Create a subscription. Without a filter it gets every message."""
    first_rule = None
    if sql is not None or match or properties or action is not None:
        first_rule = rule_options.build_rule(DEFAULT_RULE.name, sql, match, properties, action)
    path = subscription_path(topic, name)
    _create(find_target(data, ca_file), Kind.SUBSCRIPTION, path, settings, first_rule, as_json)


@subscription.command("list")
def list_subscriptions(
    topic: options.TopicName,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """List a topic's subscriptions, with their counts."""
    reports = find_target(data, ca_file).administer(lambda admin: admin.subscriptions(topic))
    _list(Kind.SUBSCRIPTION, reports, as_json)


@subscription.command("show")
def show_subscription(
    topic: options.TopicName,
    name: Name,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Show a subscription's counts and settings."""
    _show(find_target(data, ca_file), Kind.SUBSCRIPTION, subscription_path(topic, name), as_json)


@subscription.command("update")
@with_settings(Kind.SUBSCRIPTION)
def update_subscription(
    topic: options.TopicName,
    name: Name,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
    **settings: Any,
) -> None:
    """Change the settings that are named, and leave the others."""
    path = subscription_path(topic, name)
    _update(find_target(data, ca_file), Kind.SUBSCRIPTION, path, settings, as_json)


@subscription.command("delete")
def delete_subscription(
    topic: options.TopicName,
    name: Name,
    yes: options.YesOption = False,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Delete a subscription and its messages. Asks first."""
    path = subscription_path(topic, name)
    _delete(find_target(data, ca_file), Kind.SUBSCRIPTION, path, yes, as_json)


def _get(target: Target, kind: Kind, path: str) -> EntityReport:
    report = target.administer(lambda admin: admin.get(path))
    # Queues and topics share their names, so `queue delete` could otherwise delete a topic.
    if report.description.kind is not kind:
        raise UserError(f"'{path}' is a {report.description.kind}, not a {kind}.")
    return report


def _create(
    target: Target,
    kind: Kind,
    path: str,
    settings: dict[str, Any],
    first_rule: Rule | None,
    as_json: bool,
) -> None:
    description = entity_options.new_description(kind, path, settings)
    with entity_options.in_option_names(kind):
        report = target.administer(lambda admin: admin.create(path, description, first_rule))
    print_result(entity_options.describe(report), f"Created {kind} {path}.", as_json)
    if description.forward_to:
        consequences.tell_of_loop(target, path)


def _update(target: Target, kind: Kind, path: str, settings: dict[str, Any], as_json: bool) -> None:
    """Atom replaces every setting, so this starts again if somebody else has changed one."""
    for _ in range(_UPDATE_ATTEMPTS - 1):
        with ignoring(Fault.STALE):
            return _try_update(target, kind, path, settings, as_json)
    return _try_update(target, kind, path, settings, as_json)


def _try_update(
    target: Target, kind: Kind, path: str, settings: dict[str, Any], as_json: bool
) -> None:
    facts = consequences.facts_of(target, path)
    old = _get(target, kind, path).description
    new = entity_options.changed_description(old, path, settings)
    with entity_options.in_option_names(kind):
        report = target.administer(lambda it: it.update(path, new, old, facts.get("version")))
    print_result(entity_options.describe(report), f"Updated {kind} {path}.", as_json)
    configured = (facts.get("configured") or {}).get("settings", {})
    undone = [
        SETTINGS[field].name
        for field in entity_options.changed_fields(kind, settings)
        if configured.get(field, getattr(new, field)) != getattr(new, field)
    ]
    consequences.tell_if_restored(undone, ", ".join(undone))
    if new.forward_to and new.forward_to != old.forward_to:
        consequences.tell_of_loop(target, path)


def _show(target: Target, kind: Kind, path: str, as_json: bool) -> None:
    report, aside = _get(target, kind, path), _hidden(target, [path], "set_aside")
    print_fields(entity_options.describe(report) | ({"set_aside": aside} if aside else {}), as_json)


def _hidden(target: Target, paths: list[str], level: str) -> int:
    """Azure's counts have no place for these."""

    async def count(operator: RemoteOperator) -> int:
        found = 0
        with suppress(BusError):  # the namespace is Azure's, or the counts are incomplete anyway
            for path in paths:
                found += (await operator.levels(path)).get(level, 0)
        return found

    return target.operate(count) if paths else 0


def _delete(target: Target, kind: Kind, path: str, yes: bool, as_json: bool) -> None:
    facts = consequences.facts_of(target, path)
    report = _get(target, kind, path)
    children = (
        target.administer(lambda admin: admin.subscriptions(path)) if kind is Kind.TOPIC else []
    )
    counts = [each.counts for each in [report, *children]]
    paths = [path, *(subscription_path(path, each.name) for each in children)]
    messages = sum(each.total for each in counts) + _hidden(target, paths, "set_aside")
    dead = sum(each.dead_letter + each.transfer_dead_letter for each in counts)
    loss = "at least " * any(each.limited for each in counts) + counted(messages, "message")
    if dead:
        loss += f" ({dead:,} dead-lettered)"
    keeping = [
        where
        for where, each in zip(paths, [report, *children], strict=True)
        if each.description.keep_completed_ms
    ]
    if completed := _hidden(target, keeping, "completed"):
        loss += f" and {completed:,} kept as completed"
    if kind is Kind.TOPIC:
        loss = f"{counted(len(children), 'subscription')} and {loss}"
    if sources := consequences.sources_sentence(target, path):
        tell(sources)
    consequences.tell_if_restored(facts.get("configured"), f"the {kind}, empty")
    confirm(f"Delete {kind} {path}, with {loss}?", yes)
    target.administer(lambda admin: admin.delete(path, facts.get("version")))
    destroyed = {"name": path, "subscriptions": len(children), "messages": messages}
    print_result(destroyed, f"Deleted {kind} {path}, with {loss}.", as_json)


def _list(kind: Kind, reports: list[EntityReport], as_json: bool) -> None:
    print_list(_COLUMNS[kind], [entity_options.describe(report) for report in reports], as_json)
