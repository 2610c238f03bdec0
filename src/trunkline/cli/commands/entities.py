"""`trunkline queue` and `trunkline topic`, with subscriptions and rules."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, TypeVar

import typer

from trunkline.cli.commands import entity_options
from trunkline.cli.commands.entity_options import with_settings
from trunkline.cli.commands.operating import YesOption, confirm, entity_names
from trunkline.cli.commands.rule_options import (
    ActionOption,
    MatchOption,
    PropertyOption,
    SqlOption,
    build_rule,
    describe_rule,
)
from trunkline.cli.display import (
    JsonOption,
    Table,
    counted,
    print_json,
    printable,
    tell,
    write,
)
from trunkline.cli.errors import CommandError
from trunkline.cli.target import CaFileOption, DataOption, Target, find_target
from trunkline.remote.administration import RemoteAdministration
from trunkline.remote.endpoint import Endpoint
from trunkline.servicebus.addresses import subscription_path
from trunkline.servicebus.atom import EntityRecord
from trunkline.servicebus.entities import Kind
from trunkline.servicebus.rule_descriptions import DEFAULT_RULE, Rule

T = TypeVar("T")

queue = typer.Typer(help="Create, list, show, update and delete queues.")
topic = typer.Typer(help="Manage topics, their subscriptions, and the subscriptions' rules.")
subscription = typer.Typer(help="Create, list, show, update and delete subscriptions.")
rule = typer.Typer(help="Manage the rules that choose a subscription's messages.")
topic.add_typer(subscription, name="subscription", no_args_is_help=True)
topic.add_typer(rule, name="rule", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME")]
Existing = Annotated[str, typer.Argument(metavar="NAME", autocompletion=entity_names)]
TopicName = Annotated[str, typer.Argument(metavar="TOPIC", autocompletion=entity_names)]
SubscriptionName = Annotated[str, typer.Argument(metavar="SUBSCRIPTION")]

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
        as_json: JsonOption = False,
        data: DataOption = None,
        ca_file: CaFileOption = None,
        **settings: Any,
    ) -> None:
        _create(find_target(data, ca_file), kind, name, settings, None, as_json)

    @app.command("list", help=f"List the {kind}s, with their counts.")
    def list_all(
        as_json: JsonOption = False, data: DataOption = None, ca_file: CaFileOption = None
    ) -> None:
        fetch = RemoteAdministration.queues if kind is Kind.QUEUE else RemoteAdministration.topics
        _list(kind, _call(find_target(data, ca_file), fetch), as_json)

    @app.command("show", help=f"Show a {kind}'s counts and settings.")
    def show(
        name: Existing,
        as_json: JsonOption = False,
        data: DataOption = None,
        ca_file: CaFileOption = None,
    ) -> None:
        _show(entity_options.describe(_get(find_target(data, ca_file), kind, name)), as_json)

    @app.command("update", help="Change the settings that are named, and leave the others.")
    @with_settings(kind)
    def update(
        name: Existing,
        as_json: JsonOption = False,
        data: DataOption = None,
        ca_file: CaFileOption = None,
        **settings: Any,
    ) -> None:
        _update(find_target(data, ca_file), kind, name, settings, as_json)

    @app.command("delete", help=f"Delete a {kind} and all that it holds. Asks first.")
    def delete(
        name: Existing,
        yes: YesOption = False,
        as_json: JsonOption = False,
        data: DataOption = None,
        ca_file: CaFileOption = None,
    ) -> None:
        _delete(find_target(data, ca_file), kind, name, yes, as_json)


_add_commands(queue, Kind.QUEUE)
_add_commands(topic, Kind.TOPIC)


@subscription.command("create")
@with_settings(Kind.SUBSCRIPTION)
def create_subscription(
    topic: TopicName,
    name: Name,
    sql: SqlOption = None,
    match: MatchOption = None,
    properties: PropertyOption = None,
    action: ActionOption = None,
    as_json: JsonOption = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
    **settings: Any,
) -> None:
    """Create a subscription. Without a filter it gets every message."""
    first_rule = None
    if sql is not None or match or properties or action is not None:
        first_rule = build_rule(DEFAULT_RULE.name, sql, match, properties, action)
    path = subscription_path(topic, name)
    _create(find_target(data, ca_file), Kind.SUBSCRIPTION, path, settings, first_rule, as_json)


@subscription.command("list")
def list_subscriptions(
    topic: TopicName,
    as_json: JsonOption = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """List a topic's subscriptions, with their counts."""
    records = _call(find_target(data, ca_file), lambda admin: admin.subscriptions(topic))
    _list(Kind.SUBSCRIPTION, records, as_json)


@subscription.command("show")
def show_subscription(
    topic: TopicName,
    name: Name,
    as_json: JsonOption = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Show a subscription's counts and settings."""
    record = _get(find_target(data, ca_file), Kind.SUBSCRIPTION, subscription_path(topic, name))
    _show(entity_options.describe(record), as_json)


@subscription.command("update")
@with_settings(Kind.SUBSCRIPTION)
def update_subscription(
    topic: TopicName,
    name: Name,
    as_json: JsonOption = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
    **settings: Any,
) -> None:
    """Change the settings that are named, and leave the others."""
    path = subscription_path(topic, name)
    _update(find_target(data, ca_file), Kind.SUBSCRIPTION, path, settings, as_json)


@subscription.command("delete")
def delete_subscription(
    topic: TopicName,
    name: Name,
    yes: YesOption = False,
    as_json: JsonOption = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Delete a subscription and its messages. Asks first."""
    path = subscription_path(topic, name)
    _delete(find_target(data, ca_file), Kind.SUBSCRIPTION, path, yes, as_json)


@rule.command("create")
def create_rule(
    topic: TopicName,
    subscription: SubscriptionName,
    name: Name,
    sql: SqlOption = None,
    match: MatchOption = None,
    properties: PropertyOption = None,
    action: ActionOption = None,
    as_json: JsonOption = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Add a rule. A subscription gets the messages that any of its rules matches."""
    target, path = find_target(data, ca_file), subscription_path(topic, subscription)
    new = build_rule(name, sql, match, properties, action)
    _call(target, lambda admin: admin.add_rule(path, new))
    _report(describe_rule(new), f"Created rule {name} on {path}.", as_json)
    for other in _call(target, lambda admin: admin.rules(path)):
        if other.name != name and other.filter == DEFAULT_RULE.filter and other.action is None:
            tell(f"Its rule {other.name} matches every message, until you delete that rule.")


@rule.command("list")
def list_rules(
    topic: TopicName,
    subscription: SubscriptionName,
    as_json: JsonOption = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """List a subscription's rules."""
    path = subscription_path(topic, subscription)
    rules = _call(find_target(data, ca_file), lambda admin: admin.rules(path))
    _table(("name", "filter", "action"), [describe_rule(each) for each in rules], as_json)


@rule.command("show")
def show_rule(
    topic: TopicName,
    subscription: SubscriptionName,
    name: Name,
    as_json: JsonOption = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Show one rule."""
    path = subscription_path(topic, subscription)
    found = _call(find_target(data, ca_file), lambda admin: admin.rule(path, name))
    _show(describe_rule(found), as_json)


@rule.command("update")
def update_rule(
    topic: TopicName,
    subscription: SubscriptionName,
    name: Name,
    sql: SqlOption = None,
    match: MatchOption = None,
    properties: PropertyOption = None,
    action: ActionOption = None,
    as_json: JsonOption = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Change a rule's filter, its action, or both. An empty --action removes the action."""
    target, path = find_target(data, ca_file), subscription_path(topic, subscription)
    old = _call(target, lambda admin: admin.rule(path, name))
    new = build_rule(name, sql, match, properties, action, old)
    _call(target, lambda admin: admin.update_rule(path, new))
    _report(describe_rule(new), f"Updated rule {name} on {path}.", as_json)


@rule.command("delete")
def delete_rule(
    topic: TopicName,
    subscription: SubscriptionName,
    name: Name,
    yes: YesOption = False,
    as_json: JsonOption = False,
    data: DataOption = None,
    ca_file: CaFileOption = None,
) -> None:
    """Delete a rule. Messages that it has already matched stay. Asks first."""
    target, path = find_target(data, ca_file), subscription_path(topic, subscription)
    old = _call(target, lambda admin: admin.rule(path, name))
    is_last = len(_call(target, lambda admin: admin.rules(path))) == 1
    consequence = " It is the last one, so the subscription will get no messages." * is_last
    confirm(f"Delete rule {name} of {path}?{consequence}", yes)
    _call(target, lambda admin: admin.remove_rule(path, name))
    _report(describe_rule(old), f"Deleted rule {name} of {path}.", as_json)


def _call(target: Target, request: Callable[[RemoteAdministration], Awaitable[T]]) -> T:
    async def run() -> T:
        endpoint = Endpoint.from_connection_string(target.connection, target.ca_file)
        async with RemoteAdministration(endpoint) as admin:
            return await request(admin)

    return asyncio.run(run())


def _get(target: Target, kind: Kind, path: str) -> EntityRecord:
    record = _call(target, lambda admin: admin.get(path))
    # Queues and topics share their names, so `queue delete` could otherwise delete a topic.
    if record.description.kind is not kind:
        raise CommandError(f"'{path}' is a {record.description.kind}, not a {kind}.")
    return record


def _create(
    target: Target,
    kind: Kind,
    path: str,
    settings: dict[str, Any],
    first_rule: Rule | None,
    as_json: bool,
) -> None:
    description = entity_options.new_description(kind, path, settings)
    record = _call(target, lambda admin: admin.create(path, description, first_rule))
    _report(entity_options.describe(record), f"Created {kind} {path}.", as_json)


def _update(target: Target, kind: Kind, path: str, settings: dict[str, Any], as_json: bool) -> None:
    old = _get(target, kind, path).description
    new = entity_options.changed_description(old, path, settings)
    record = _call(target, lambda admin: admin.update(path, new, old))
    _report(entity_options.describe(record), f"Updated {kind} {path}.", as_json)


def _delete(target: Target, kind: Kind, path: str, yes: bool, as_json: bool) -> None:
    record = _get(target, kind, path)
    children = _call(target, lambda admin: admin.subscriptions(path)) if kind is Kind.TOPIC else []
    counts = [each.counts for each in [record, *children]]
    messages = sum(each.total for each in counts)
    dead = sum(each.dead_letter + each.transfer_dead_letter for each in counts)
    loss = "at least " * any(each.limited for each in counts) + counted(messages, "message")
    if dead:
        loss += f" ({dead:,} dead-lettered)"
    if kind is Kind.TOPIC:
        loss = f"{counted(len(children), 'subscription')} and {loss}"
    confirm(f"Delete {kind} {path}, with {loss}?", yes)
    _call(target, lambda admin: admin.delete(path))
    destroyed = {"name": path, "subscriptions": len(children), "messages": messages}
    _report(destroyed, f"Deleted {kind} {path}, with {loss}.", as_json)


def _list(kind: Kind, records: list[EntityRecord], as_json: bool) -> None:
    _table(_COLUMNS[kind], [entity_options.describe(record) for record in records], as_json)


def _table(columns: Sequence[str], items: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(items)
    else:
        table = Table(*(column.upper() for column in columns))
        write(table.lines([[item[column] for column in columns] for item in items]))


def _show(item: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(item)
    else:
        write(Table("", "").lines(list(item.items())))


def _report(item: dict[str, Any], sentence: str, as_json: bool) -> None:
    if as_json:
        print_json(item)
    else:
        write(printable(sentence) + "\n")
