"""`trunkline topic rule`."""

from typing import Annotated

import typer

from trunkline.cli.commands import consequences, options, rule_options
from trunkline.cli.display import confirm, print_fields, print_list, print_result, tell
from trunkline.cli.target import find_target
from trunkline.remote.operator import Json
from trunkline.servicebus.addresses import subscription_path
from trunkline.servicebus.errors import Fault, ignoring
from trunkline.servicebus.rule_descriptions import DEFAULT_RULE

app = typer.Typer(help="Manage the rules that choose a subscription's messages.")

Name = Annotated[str, typer.Argument(metavar="NAME")]
SubscriptionName = Annotated[str, typer.Argument(metavar="SUBSCRIPTION")]


@app.command("create")
def create_rule(
    topic: options.TopicName,
    subscription: SubscriptionName,
    name: Name,
    sql: options.SqlOption = None,
    match: rule_options.MatchOption = None,
    properties: rule_options.PropertyOption = None,
    action: rule_options.ActionOption = None,
    replace_default: Annotated[
        bool, typer.Option("--replace-default", help="Then delete the rule $Default.")
    ] = False,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Add a rule. A subscription gets the messages that any of its rules matches."""
    target, path = find_target(data, ca_file), subscription_path(topic, subscription)
    new = rule_options.build_rule(name, sql, match, properties, action)
    target.administer(lambda admin: admin.add_rule(path, new))
    if replace_default and name.lower() != DEFAULT_RULE.name.lower():
        with ignoring(Fault.NOT_FOUND):
            target.administer(lambda admin: admin.remove_rule(path, DEFAULT_RULE.name))
    print_result(rule_options.describe_rule(new), f"Created rule {name} on {path}.", as_json)
    _tell_if_restored(consequences.facts_of(target, path))
    for other in target.administer(lambda admin: admin.rules(path)):
        if other.name != name and other.filter == DEFAULT_RULE.filter and other.action is None:
            tell(f"Its rule {other.name} matches every message, until you delete that rule.")


@app.command("list")
def list_rules(
    topic: options.TopicName,
    subscription: SubscriptionName,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """List a subscription's rules."""
    path = subscription_path(topic, subscription)
    rules = find_target(data, ca_file).administer(lambda admin: admin.rules(path))
    print_list(("name", "filter", "action"), [*map(rule_options.describe_rule, rules)], as_json)


@app.command("show")
def show_rule(
    topic: options.TopicName,
    subscription: SubscriptionName,
    name: Name,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Show one rule."""
    path = subscription_path(topic, subscription)
    found = find_target(data, ca_file).administer(lambda admin: admin.rule(path, name))
    print_fields(rule_options.describe_rule(found), as_json)


@app.command("update")
def update_rule(
    topic: options.TopicName,
    subscription: SubscriptionName,
    name: Name,
    sql: options.SqlOption = None,
    match: rule_options.MatchOption = None,
    properties: rule_options.PropertyOption = None,
    action: rule_options.ActionOption = None,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Change a rule's filter, its action, or both. An empty --action removes the action."""
    target, path = find_target(data, ca_file), subscription_path(topic, subscription)
    facts = consequences.facts_of(target, path)
    version = consequences.rule_version(facts, name)
    old = target.administer(lambda admin: admin.rule(path, name))
    new = rule_options.build_rule(name, sql, match, properties, action, old)
    target.administer(lambda admin: admin.update_rule(path, new, version))
    print_result(rule_options.describe_rule(new), f"Updated rule {name} on {path}.", as_json)
    _tell_if_restored(facts)


@app.command("delete")
def delete_rule(
    topic: options.TopicName,
    subscription: SubscriptionName,
    name: Name,
    yes: options.YesOption = False,
    as_json: options.JsonOption = False,
    data: options.DataOption = None,
    ca_file: options.CaFileOption = None,
) -> None:
    """Delete a rule. Messages that it has already matched stay. Asks first."""
    target, path = find_target(data, ca_file), subscription_path(topic, subscription)
    facts = consequences.facts_of(target, path)
    version = consequences.rule_version(facts, name)
    old = target.administer(lambda admin: admin.rule(path, name))
    is_last = len(target.administer(lambda admin: admin.rules(path))) == 1
    consequence = " It is the last one, so the subscription will get no messages." * is_last
    confirm(f"Delete rule {name} of {path}?{consequence}", yes)
    target.administer(lambda admin: admin.remove_rule(path, name, version))
    print_result(rule_options.describe_rule(old), f"Deleted rule {name} of {path}.", as_json)
    _tell_if_restored(facts)


def _tell_if_restored(facts: Json) -> None:
    consequences.tell_if_restored((facts.get("configured") or {}).get("rules"), "the rules")
