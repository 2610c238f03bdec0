"""An entity's settings as options and as output. They have the configuration file's names."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Annotated, Any, TypeVar

import typer

from trunkline.server.errors import UserError
from trunkline.servicebus import entities
from trunkline.servicebus.atom import EntityReport
from trunkline.servicebus.entities import EntityDescription, Kind, settings_of
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.message_json import time_text
from trunkline.servicebus.settings import Setting, Type
from trunkline.servicebus.spelling import plain_name
from trunkline.topology import fields

F = TypeVar("F", bound=Callable[..., None])


def with_settings(kind: Kind) -> Callable[[F], F]:
    """Gives a command that takes `**settings` one option for each setting of the kind."""

    def decorate(command: F) -> F:
        *own, _ = inspect.signature(command).parameters.values()
        parameters = own + [_option(each) for each in _by_name(kind)]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


def new_description(kind: Kind, path: str, settings: dict[str, Any]) -> EntityDescription:
    model = fields.ENTITY_FIELDS[kind]
    try:
        given = fields.validate(model, settings, lambda at: _flag(str(at[0])) if at else "")
    except BusError as error:
        raise UserError(f"{path}: {error}") from None
    description = entities.new_description(kind, given.stated())
    for target in description.targets.values():
        if "://" not in target:
            plain_name(target)
    return description


def changed_fields(kind: Kind, settings: dict[str, Any]) -> list[str]:
    return [each.field for each in settings_of(kind) if settings.get(each.name) is not None]


@contextmanager
def in_option_names(kind: Kind) -> Iterator[None]:
    """A namespace refuses in Azure's words, which are not those that were typed."""
    try:
        yield
    except BusError as error:
        text = re.sub(r"^SubCode=\d+\. (Conflict\. )?", "", error.description)
        if error.fault in (Fault.ARGUMENT, Fault.OUT_OF_RANGE):
            for each in settings_of(kind):
                text = re.sub(rf"(?<!\S)'?{each.element}'?(?=[,.]?(\s|$))", _flag(each.name), text)
        raise BusError(error.fault, text) from None


def changed_description(
    old: EntityDescription, path: str, settings: dict[str, Any]
) -> EntityDescription:
    """An empty value puts a setting back to its default."""
    new = new_description(old.kind, path, settings)
    named = changed_fields(old.kind, settings)
    if not named:
        raise UserError("Name at least one setting to change. --help lists them.")
    return replace(old, **{field: getattr(new, field) for field in named})


def describe(report: EntityReport) -> dict[str, Any]:
    """The entity as JSON, without the secrets of its keys."""
    description = report.description
    counts = asdict(report.counts)
    described = {"name": report.name, "kind": description.kind}
    settings = {
        each.name: each.spell(getattr(description, each.field))
        for each in _by_name(description.kind)
    }
    facts = {
        "keys": {key.name: sorted(key.rights) for key in description.authorization_rules},
        "created": time_text(report.created_ms),
        "updated": time_text(report.updated_ms),
        "size_bytes": counts.pop("size_bytes"),
        "counts_incomplete": counts.pop("limited"),
    }
    del counts["accessed_ms"]
    if description.kind is Kind.TOPIC:
        facts["subscriptions"] = report.subscription_count
    return described | counts | facts | settings


def _by_name(kind: Kind) -> list[Setting]:
    return sorted(settings_of(kind), key=lambda setting: setting.name)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _option(setting: Setting) -> inspect.Parameter:
    note = setting.help
    if setting.range:
        note += f" Takes {setting.range_text}."
    if (default := setting.spell(setting.default)) is not None:
        note += f" At creation, default: {str(default).lower()}."
    annotation: Any = Annotated[bool | None, typer.Option(help=note)]
    if setting.type is not Type.FLAG:
        metavar = (
            "DURATION" if setting.is_duration else "N" if setting.type is Type.NUMBER else "TEXT"
        )
        option = typer.Option(_flag(setting.name), metavar=metavar, help=note)
        annotation = Annotated[str | None, option]
    return inspect.Parameter(
        setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
