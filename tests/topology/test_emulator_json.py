"""A file that Microsoft's emulator starts with starts here, unless that could widen a filter."""

import json

import pytest

from trunkline.server.config.file import read_emulator_config
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.rule_descriptions import CorrelationFilter
from trunkline.topology.emulator_json import read

SQL = {"FilterType": "Sql", "SqlFilter": {"SqlExpression": "a = 1"}}
RULES = [{"Name": "r", "Properties": SQL}]


def file(**namespace):
    return json.dumps({"UserConfig": {"Namespaces": [namespace], "Logging": {"Type": "File"}}})


def queue(**fields):
    return file(Queues=[{"Name": "q", **fields}])


def subscription(**fields):
    return file(Topics=[{"Name": "t", "Subscriptions": [{"Name": "s", **fields}]}])


def rule(**properties):
    return subscription(Rules=[{"Name": "r", "Properties": properties}])


def correlation(**fields):
    return rule(FilterType="Correlation", CorrelationFilter={"Label": "l", **fields})


@pytest.mark.parametrize(
    ("text", "plain", "remark"),
    [
        (correlation(RequiresPreprocessing=True), correlation(), "'RequiresPreprocessing' is ign"),
        (correlation(Subject=None, _comment="why"), correlation(), "'_comment' is ignored"),
        (queue(DeadLetteringOnMessageExpiration=True), queue(), "belongs inside Properties"),
        (subscription(DeadLetteringOnFilterEvaluationExceptions=True), subscription(), "inside"),
        (queue(Properties={"LockDuraton": "PT5S"}), queue(), "Did you mean LockDuration?"),
        (queue(Rules=RULES), queue(), "'Rules' is ignored"),
        (subscription(Properties={"RequiresDuplicateDetection": False}), subscription(), "ignored"),
        (queue(Properties={"MaxSizeInMegabytes": 0}), queue(), "it takes 1 to"),
        (queue(Properties={"AutoDeleteOnIdle": "soon"}), queue(), "AutoDeleteOnIdle: is ignored"),
        (subscription(Properties={"Status": "SendDisabled"}), subscription(), "cannot have it"),
        (queue(Properties={"DuplicateDetectionHistoryTimeWindow": "PT5S"}), queue(), "raised"),
        (rule(**SQL, SqlAction={"SqlExpression": "SET b = 1"}), rule(**SQL), "'SqlAction' is ign"),
        (rule(**SQL, CorrelationFilter={"To": "x"}), rule(**SQL), "CorrelationFilter of 'r'"),
        (queue().replace('"Name": "q"', '"Name": "p", "Name": "q"'), queue(), "later one wins"),
        (queue().replace('"Queues"', '"queues": [], "Queues"'), queue(), "both count"),
        (queue().replace("{", '{"Other": 1, ', 1), queue(), "unknown field 'Other'"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_what_the_emulator_ignores_is_ignored_and_named(text, plain, remark):
    manifest = read(text)
    assert manifest.declarations == read(plain).declarations
    assert any(remark in each for each in manifest.remarks), manifest.remarks


@pytest.mark.parametrize(
    "properties",
    [
        {"FilterType": 0, "SqlFilter": None, "Action": None, "CorrelationFilter": {"To": "7"}},
        {"CorrelationFilter": {"to": 7, "Properties": {}}},
    ],
)
def test_forms_that_dotnet_reads(properties):
    (found,) = read(rule(**properties)).declarations[-1].rules
    assert found.filter == CorrelationFilter(to="7")


@pytest.mark.parametrize(
    "text",
    [
        correlation(Subject="x"),
        correlation(ApplicationProperties={"a": 1}),
        correlation(urgent=True),
        rule(FilterType="Correlation", CorrelationFilter={"RequiresPreprocessing": True}),
        rule(FilterType="Correlation", CorrelationFilter={"Properties": {}}),
        rule(FilterType="Correlation", CorrelationFilter={"To": "x"}, Label="l"),
        rule(FilterType="Correlation", CorrelationFilter={"To": "x"}, Properties={"a": 1}),
        rule(FilterType="Sql", SqlFilter={"Expression": "a = 1"}),
        rule(FilterType=2, SqlFilter=SQL["SqlFilter"]),
        subscription(Rule=RULES),
        subscription(Rulse=RULES),
        subscription(Filter="a = 1"),
        subscription(Properties={"Rules": RULES}),
        subscription(Properties=SQL),
        subscription(Rules=[{"Name": "r", **SQL}]),
        subscription(Rules=RULES).replace("]}]}]}", '], "Rules": null}]}]}', 1),
        file(Topics=[{"Name": "t", "Rules": RULES, "Subscriptions": [{"Name": "s"}]}]),
    ],
    ids=lambda _: "",
)
def test_a_mistake_that_could_widen_a_filter_is_refused(text):
    with pytest.raises(BusError, match=r"Topics\[0\]"):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_start_logs_what_it_ignores(tmp_path, caplog, encoding):
    (tmp_path / "Config.json").write_text("// café\n" + queue(Extra=1), encoding)
    assert len(read_emulator_config(tmp_path / "Config.json").declarations) == 1
    assert caplog.records[-1].message == "config.ignored"
    assert caplog.records[-1].reason == "Queues[0]: unknown field 'Extra' is ignored."
