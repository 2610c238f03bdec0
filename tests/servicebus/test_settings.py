"""Every row of the table of entity settings goes through each format and comes back the same."""

import json
from dataclasses import replace

import pytest
import typer
from typer.testing import CliRunner

from trunkline.cli.commands import entity_options
from trunkline.gateway.http.operations import entity_json
from trunkline.gateway.http.operations.fields import Fields
from trunkline.model.admin.entity_checks import check_description, check_update
from trunkline.server.config.file import read_config, read_emulator_config
from trunkline.servicebus import atom, atom_entities, atom_xml
from trunkline.servicebus.entities import (
    SETTINGS,
    AuthorizationRule,
    EntityDescription,
    Kind,
    Right,
    Status,
)
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.settings import Type

TOML_TABLES = {
    Kind.QUEUE: "queues.e",
    Kind.TOPIC: "topics.e",
    Kind.SUBSCRIPTION: "topics.t.subscriptions.e",
    Kind.HYBRID_CONNECTION: "hybrid_connections.e",
}


def each_setting(wanted=lambda setting, kind: True):
    return pytest.mark.parametrize(
        ("setting", "kind"),
        [
            pytest.param(setting, kind, id=f"{kind}-{setting.name}")
            for setting in SETTINGS.values()
            for kind in setting.kinds
            if wanted(setting, kind)
        ],
    )


def is_typed(setting, kind):
    return setting.type is not Type.KEYS and kind is not Kind.HYBRID_CONNECTION


def unusual(setting):
    """A value that is allowed, and is not the default."""
    match setting.type:
        case Type.FLAG:
            return not setting.default
        case Type.STATUS:
            return Status.DISABLED
        case Type.TEXT | Type.TARGET:
            return 'a "<b>" & é'
        case Type.KEYS:
            return (AuthorizationRule("key", frozenset({Right.SEND}), "first", "second"),)
    return setting.range.least + 1


def describing(kind, setting, value):
    return EntityDescription(kind, **{setting.field: value})


@each_setting()
def test_atom(setting, kind):
    wanted = describing(kind, setting, unusual(setting))
    request = atom_entities.read_request(
        atom_xml.parse(atom_entities.write_request(wanted, None, None).encode())
    )
    assert EntityDescription(kind, **request.stated) == wanted
    answer = atom_entities.write_report(atom.EntityReport("e", wanted))
    assert atom_entities.read_report("e", atom_xml.parse(answer.encode())).description == wanted


@each_setting(lambda setting, kind: setting.type is not Type.KEYS)
def test_toml(setting, kind, tmp_path):
    value, file = unusual(setting), tmp_path / "bus.toml"
    file.write_text(f"[{TOML_TABLES[kind]}]\n{setting.name} = {json.dumps(setting.spell(value))}")
    assert read_config(file).declarations[-1].stated[setting.field] == value


@each_setting(is_typed)
def test_the_emulators_file(setting, kind, tmp_path):
    value, file = unusual(setting), tmp_path / "Config.json"
    entities = [{"Name": "e", "Properties": {setting.element: setting.spell(value)}}]
    namespace = {
        Kind.QUEUE: {"Queues": entities},
        Kind.TOPIC: {"Topics": entities},
        Kind.SUBSCRIPTION: {"Topics": [{"Name": "t", "Subscriptions": entities}]},
    }[kind]
    file.write_text(json.dumps({"UserConfig": {"Namespaces": [namespace]}}))
    assert read_emulator_config(file).declarations[-1].stated[setting.field] == value


@each_setting(is_typed)
def test_command_options(setting, kind):
    wanted = describing(kind, setting, unusual(setting))
    shown = entity_options.describe(atom.EntityReport("e", wanted))[setting.name]
    option, app, read = setting.name.replace("_", "-"), typer.Typer(add_completion=False), []

    @app.command()
    @entity_options.with_settings(kind)
    def update(**settings):
        read.append(entity_options.changed_description(EntityDescription(kind), "e", settings))

    words = [f"--{option}", str(shown)]
    if setting.type is Type.FLAG:
        words = [f"--{option}" if shown else f"--no-{option}"]
    CliRunner().invoke(app, words, catch_exceptions=False)
    assert read == [wanted]


@each_setting(lambda setting, kind: is_typed(setting, kind) and setting.form)
def test_the_operations_api_and_its_form(setting, kind):
    wanted = describing(kind, setting, unusual(setting))
    given = Fields.parse(json.dumps(entity_json.settings_json(wanted)).encode())
    assert EntityDescription(kind, **entity_json.read_settings(kind, given)) == wanted
    section, _ = setting.form
    assert setting.field in [each["name"] for each in entity_json.form_json(kind)[section]]


@each_setting(lambda setting, kind: setting.range)
def test_a_range_holds_to_its_edges(setting, kind):
    def check(size):
        description = describing(kind, setting, "x" * size if setting.type is Type.TEXT else size)
        if description.retry_delay_max_ms is not None:
            description = replace(description, retry_delay_ms=1)
        check_description(description)

    least, most, _ = setting.range
    check(least)
    check(most)
    for size in [most + 1, least - 1] if least else [most + 1]:
        with pytest.raises(BusError, match=rf"\b{setting.element}\b"):
            check(size)


@each_setting(lambda setting, kind: setting.fixed)
def test_a_fixed_setting_cannot_change(setting, kind):
    with pytest.raises(BusError, match=f"To change {setting.element}"):
        check_update("e", EntityDescription(kind), describing(kind, setting, unusual(setting)))
