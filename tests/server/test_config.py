import asyncio
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from trunkline.model.admin import pacing
from trunkline.server.config.file import read_config, read_emulator_config
from trunkline.server.config.settings import Settings
from trunkline.server.errors import UserError
from trunkline.servicebus.entities import AuthorizationRule, EntityDescription, Kind, Right, Status
from trunkline.servicebus.rule_descriptions import CorrelationFilter, Rule, SqlAction, SqlFilter

EXAMPLE = Path(__file__).parents[2] / "examples/trunkline.toml"
EMULATOR_SAMPLE = Path(__file__).with_name("Config.json")
SUB = "t/Subscriptions/s"


@pytest.fixture
def apply(node, tmp_path):
    async def apply(text, name="bus.toml"):
        path = tmp_path / name
        path.write_bytes(text.encode())
        config = (read_config if name.endswith(".toml") else read_emulator_config)(path)
        await config.apply(node.administration)
        return config

    return apply


def rules_of(node, path):
    return {rule.name: (rule.filter, rule.action) for rule in node.catalogue.find(path).rules}


async def test_the_example_is_applied_once(node, apply):
    config = await apply(EXAMPLE.read_text())
    assert config.settings.ports == (5672,)
    assert node.catalogue.find("orders").description == EntityDescription(
        Kind.QUEUE,
        lock_duration_ms=30_000,
        max_delivery_count=5,
        requires_duplicate_detection=True,
        duplicate_window_ms=3_600_000,
        forward_dead_letters_to="failures",
    )
    assert len(node.catalogue.find("payments.eu").stores) == 16
    assert list(rules_of(node, "prices/Subscriptions/audit")) == ["$Default"]
    assert rules_of(node, "prices/Subscriptions/paris") == {
        "city": (CorrelationFilter(label="quote", properties={"city": "Paris"}), None)
    }
    version = node.catalogue.version
    await apply("\ufeff" + EXAMPLE.read_text().replace("\n", "\r\n"))
    assert node.catalogue.version == version


async def test_forwarding_comes_in_any_order(node, apply):
    await apply("".join(f'[queues.q{n}]\nforward_to = "q{(n + 1) % 4}"\n' for n in range(4)))
    assert node.catalogue.find("q3").description.forward_to == "q0"


async def test_a_start_restores_the_file_and_leaves_the_rest(node, apply):
    await apply("[queues.q]\nmax_delivery_count = 2\n[queues.gone]\n[topics.t.subscriptions.s]")
    queue = node.catalogue.find("q")
    keys = (AuthorizationRule("k", frozenset([Right.SEND]), "one", "two"),)
    changed = replace(queue.description, status=Status.DISABLED, authorization_rules=keys)
    await node.admin.update("q", changed)
    await node.admin.add_rule(SUB, Rule("own", SqlFilter("a = 1")))

    await apply('[queues.q]\nLockDuration = "1m 30s"\n[topics.t.subscriptions.s]')
    after = node.catalogue.find("q")
    assert (after.id, after.description.status) == (queue.id, Status.DISABLED)
    assert (after.description.lock_duration_ms, after.description.max_delivery_count) == (
        90_000,
        10,
    )
    assert after.description.authorization_rules[0].primary_key == "one"
    assert node.catalogue.find("gone")
    assert list(rules_of(node, SUB)) == ["$Default", "own"]

    await apply('queues.q.status = "active"\ntopics.t.subscriptions.s.rules.r.filter = "b = 2"')
    assert node.catalogue.find("q").description.status is Status.ACTIVE
    assert rules_of(node, SUB) == {"r": (SqlFilter("b = 2"), None)}
    await apply("topics.t.subscriptions.s.rules = {}")
    assert rules_of(node, SUB) == {}


async def test_settings_tier_and_hybrid_connections(node, apply):
    config = await apply("""
        namespace = { name = "shop", tier = "Premium" }
        queues.q = {}
        hybrid_connections.till = { requires_client_authorization = false }
        [server.oidc]
        issuer = "https://login.example"
        audiences = ["bus"]
        roles = [{ name = "writer", rights = ["Send"], path = "q" }]
    """)
    assert (config.namespace_name, node.administration.premium) == ("shop", True)
    assert config.settings.oidc.roles[0].rights == {Right.SEND}
    assert node.catalogue.find("q").description.max_message_size_kb == 1024
    assert not node.catalogue.find("till").description.requires_client_authorization


async def test_the_servers_table_may_be_in_any_letter_case(apply):
    config = await apply(
        """
        Server = { LogFormat = "JSON", log-level = "Warning ", Ports = [1], OIDC = {
            Issuer = "https://login.example", Audiences = ["bus"],
            Roles = [{ Name = "writer", Rights = ["send"] }] } }
    """.replace("\n", " ")
    )
    settings = config.settings
    assert (settings.log_format, settings.log_level, settings.ports) == ("json", "warning", (1,))
    assert settings.oidc.roles[0].rights == {Right.SEND}


async def test_an_empty_file_for_the_emulator(apply):
    with pytest.raises(UserError, match="the file is empty"):
        await apply("\n", "Config.json")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[queues.q", "line 2|end of document"),
        ("[queue.q]", "unknown field 'queue'. Did you mean queues"),
        ("queues.q.lock_duraton = 1", "queues.q: unknown field 'lock_duraton'.*lock_duration"),
        ("queues.q.completion_feed = 'f'", "queues.q: .*no longer need it: delete the line"),
        ("[queues.a.b]", "queues.a: unknown field 'b'"),
        ("[[queues]]", "queues: must be a table"),
        ("topics.t.lock_duration = '1m'", "topics.t: unknown field 'lock_duration'"),
        ("server.prots = [1]", "server: unknown field 'prots'. Did you mean ports"),
        ("server.limits.x = 1", "server.limits: unknown field 'x'"),
        ("server.stores = 0", "server: A namespace has from 1"),
        ("queues.q.lock_duration = 30", "queues.q.lock_duration: expected a duration"),
        ("queues.q.lock_duration = 'never'", "queues.q.lock_duration: it cannot be never"),
        ("queues.q.lock_duration = '1h'", "queues.q: lock_duration must be from 5 seconds"),
        ("queues.q.max_delivery_count = true", "max_delivery_count: must be a number"),
        ("queues.'a.b'.forward_to = 'x'", "queues.\"a.b\": forward_to names 'x'"),
        ("queues.'a b' = {}", "not a valid name"),
        ("queues.q = {}\ntopics.Q = {}", "topics.Q: queues.q has the same name"),
        ("queues.old.requires_session = true", "queues.old: .*To change requires_session"),
        ("topics.old = {}", "topics.old: 'old' is a queue"),
        ("topics.t.subscriptions.s.rules.r = {}", "rules.r: a rule needs either"),
        ("topics.t.subscriptions.s.rules.r.filter = 1", "rules.r.filter"),
        ("topics.t.subscriptions.s.rules.r.filter = 'a ='", "subscriptions.s: .*rule 'r'"),
        ("topics.t.subscriptions.s.rules.r.correlation.properties.a = [1]", "properties.a"),
        ("a = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[:40],
)
async def test_a_bad_file_names_the_place_and_changes_nothing(node, apply, text, complaint):
    await node.admin.create("old", EntityDescription(Kind.QUEUE))
    with pytest.raises(UserError, match=f"bus.toml: .*({complaint})"):
        await apply(f"hybrid_connections.fine = {{}}\n{text}")
    assert [entity.path for entity in node.catalogue.entities()] == ["old"]


async def test_the_emulators_file(node, apply):
    config = await apply(EMULATOR_SAMPLE.read_text(), "Config.json")
    assert config.namespace_name == "sbemulatorns"
    assert node.catalogue.find("plain").description == EntityDescription(
        Kind.QUEUE, default_ttl_ms=3_600_000, max_delivery_count=3, duplicate_window_ms=20_000
    )
    inbox = node.catalogue.find("inbox").description
    assert (inbox.lock_duration_ms, inbox.forward_dead_letters_to) == (45_000, None)
    subscriptions = "company.messages~order/Subscriptions"
    assert list(rules_of(node, f"{subscriptions}/all")) == ["$Default"]
    assert rules_of(node, f"{subscriptions}/red") == {
        "colour": (SqlFilter("color = 'red'"), SqlAction("SET sys.Label = 'seen'"))
    }
    expected = CorrelationFilter(label="invoice", properties={"region": "eu", "priority": 2})
    assert rules_of(node, f"{subscriptions}/invoices") == {"kind": (expected, None)}

    version = node.catalogue.version
    saved = EMULATOR_SAMPLE.read_text().replace('"Name"', '"name"').replace('"Sql"', '"SQL"')
    await apply("\ufeff" + saved.replace("\n", "\r\n"), "Config.json")
    assert node.catalogue.version == version


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"Sql"', '"SqlFilter"', r"Rules\[0\].Properties.FilterType: expected one of Sql, Corr"),
        ('"Sql"', '"Correlation"', "needs a CorrelationFilter"),
        ('"FilterType": "Sql",', "", "FilterType: is required"),
        ('"Label"', '"Subject"', "CorrelationFilter: unknown field 'Subject'"),
        ("PT45S", "PT6M", r"Queues\[0\] \('inbox'\): LockDuration must be"),
        ('"To": ""', '"To": "a", "to": ""', "'to' is given twice"),
        ('"priority": 2', '"priority": 2, "priority": 3', "a name is given twice"),
        ('"PT45S",', '"PT45S"', "line 13"),
    ],
)
async def test_a_mistake_in_the_emulators_file(node, apply, old, new, complaint):
    with pytest.raises(UserError, match=f"Config.json: .*{complaint}"):
        await apply(EMULATOR_SAMPLE.read_text().replace(old, new), "Config.json")
    assert not node.catalogue.entities()


def test_only_the_flags_that_were_given_override_the_file():
    file = Settings(ports=(1,), peer_port=2, allow_plain_text=True, host="::")
    merged = file.with_flags(ports=[0], peer_port=0, allow_plain_text=False, host=None, store=[])
    assert merged == Settings(ports=(0,), peer_port=0, allow_plain_text=True, host="::")


def test_a_start_without_a_file_does_not_import_pydantic():
    code = "import sys, trunkline.server.config.file; print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


async def test_a_large_file_lets_other_work_run(node, apply, monkeypatch):
    monkeypatch.setattr(pacing, "TURN_S", 0)
    turns = 0

    async def other_work():
        nonlocal turns
        while True:
            turns += not node.catalogue.entities() and bool(checked)
            checked.clear()
            await asyncio.sleep(0)

    checked = []
    monkeypatch.setattr("trunkline.model.admin.draft.validate", checked.append)
    task = asyncio.create_task(other_work())
    await apply(
        "".join(f"topics.t.subscriptions.s.rules.r{n}.filter = 'a={n}'\n" for n in range(50))
    )
    task.cancel()
    assert turns == 50
