"""The API behind the console's pages."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from azure.servicebus.management import CorrelationRuleFilter, SqlRuleFilter

from tests.support.operator import ApiError, Operator
from trunkline.gateway.http.operations.fields import Fields
from trunkline.gateway.http.operations.monitor import SPAN_MS, Series
from trunkline.gateway.http.operations.runners import (
    REPORT_LIFE_S,
    RUNNERS_MAX,
    SILENT_AFTER_S,
    Runners,
)
from trunkline.model.operations import Levels


def task(name, **fields):
    return {"name": name, "pattern": "move", "state": "running", "lag_s": 2.5} | fields


def test_the_sdk_sees_what_the_console_set(server, api, name):
    api.create(name, lock_duration_ms=30_000, user_metadata="<b>&", requires_session=True)
    api.call(
        "PATCH", "entity", entity=name, settings={"lock_duration_ms": None, "max_delivery_count": 3}
    )

    with server.admin() as admin:
        queue = admin.get_queue(name)

    assert (queue.lock_duration, queue.max_delivery_count) == (timedelta(minutes=1), 3)
    assert (queue.user_metadata, queue.requires_session) == ("<b>&", True)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"lock_duration_ms": 1}, "LockDuration must be"),
        ({"lock_duration_ms": "1m"}, "whole number"),
        ({"requires_session": True}, "RequiresSession"),
        ({"authorization_rules": []}, "no setting"),
        ({"status": "Off"}, "must be one of"),
        ({"user_metadata": "\x00"}, "control characters"),
        ({"forward_to": "nowhere"}, "not a queue or a topic"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(api, name, settings, complaint):
    api.create(name)

    with pytest.raises(ApiError, match=complaint):
        api.call("PATCH", "entity", entity=name, settings=settings)


def test_a_send_that_comes_again_is_not_made_again(api, name):
    api.create(name)
    replies = [api.post("send", entity=name, request_id=each) for each in "aab"]

    assert replies[0] == replies[1] != replies[2]
    assert api.levels(name)["active"] == 2


def test_a_key_is_not_told_the_names_of_other_entities_that_forward(server, api, name):
    api.create(name)
    api.create(f"{name}-secret", forward_to=name)
    user = Operator(server, server.token(name))

    seen = user.get("forwarding", entity=name, forward_to=f"{name}-secret")

    assert seen == {"sources": [], "hidden": 1, "loop": None}


def test_entities_are_filtered_sorted_and_paged_on_the_server(api, name):
    for count, letter in enumerate("abc"):
        api.create(f"{name}-{letter}")
        for _ in range(count):
            api.send(f"{name}-{letter}")
    api.get("entities", query=name)

    page = api.get("entities", query=name.upper(), sort="active", skip=1, top=1)

    assert page["total"] == 3
    assert [(e["path"], e["levels"]["active"]) for e in page["entities"]] == [(f"{name}-b", 1)]


def test_a_rule_is_tried_without_being_stored(api, name):
    api.create(name, "topic")
    path = api.create(f"{name}/Subscriptions/s", "subscription")

    def tried(total, sql="total / 2 > 50"):
        rule = {"name": "big", "sql": sql, "action": "SET sys.Label = 'big'"}
        return api.post("rule/try", entity=path, message={"properties": {"total": total}}, **rule)

    assert tried(200)["message"]["subject"] == "big"
    assert tried(10) == {"matches": False}
    assert tried("text")["failure"]
    with pytest.raises(ApiError, match="400"):
        tried(1, "total >")
    assert [rule["name"] for rule in api.get("entity", entity=path)["rules"]] == ["$Default"]


def test_saving_a_rule_keeps_the_parameters_and_types_that_json_cannot_show(server, api, name):
    api.create(name, "topic")
    path = api.create(f"{name}/Subscriptions/s", "subscription")
    typed = {"when": datetime(2030, 1, 1, tzinfo=UTC), "n": 1}
    with server.admin() as admin:
        admin.create_rule(name, "s", "sql", filter=SqlRuleFilter("a > @least", {"@least": 5}))
        admin.create_rule(name, "s", "typed", filter=CorrelationRuleFilter(properties=typed))

        for rule in api.get("entity", entity=path)["rules"]:
            api.call("PUT", "rule", entity=path, **rule | {"action": "SET seen = 1"})

        assert admin.get_rule(name, "s", "sql").filter.parameters == {"@least": 5}
        assert admin.get_rule(name, "s", "typed").filter.properties == typed


def test_the_map_joins_entities_and_the_tasks_that_a_runner_reports(api, name):
    topic, queue = api.create(name, "topic"), api.create(f"{name}-q")
    path = api.create(f"{name}/Subscriptions/s", "subscription", forward_to=queue.upper())
    moving = task(name, sources=[f"eu/{queue}"], targets=[f"us/{queue}"])
    api.call("PUT", f"federation/{name}", endpoint="eu", tasks=[moving])

    drawn = api.get("map", query=f"{name}-q")

    assert {(edge["from"], edge["to"]) for edge in drawn["edges"]} == {
        (topic, path),
        (path, queue),
        (queue, f"task:{name}"),
        (f"task:{name}", f"remote:us/{queue}"),
    }
    assert [node["task"]["lag_s"] for node in drawn["nodes"] if "task" in node] == [2.5]


def test_a_report_of_the_wrong_shape_or_size_is_refused(api):
    for tasks in [task("a", lag_s="long")], [{}], [task("a")] * 501, [task("a", x="x" * 600_000)]:
        with pytest.raises(ApiError, match="400"):
            api.call("PUT", "federation/r", tasks=tasks)


def test_a_runner_falls_silent_is_replaced_and_is_forgotten():
    now = [0]
    runners = Runners(lambda: now[0])

    def report(runner, *names):
        runners.hear(runner, Fields.parse(json.dumps({"tasks": [*map(task, names)]}).encode()))

    report("old", "a", "b")
    now[0] = SILENT_AFTER_S
    report("new", "a")
    seen = [(each["name"], each["runner"], each["state"]) for each in runners.tasks()]
    assert seen == [("a", "new", "running"), ("b", "old", "silent")]

    now[0] += REPORT_LIFE_S
    assert runners.tasks() == []
    for number in range(RUNNERS_MAX + 5):
        report(str(number), "a")
    assert len(runners.tasks()) == RUNNERS_MAX


def test_a_series_keeps_an_hour_and_nothing_of_a_quiet_spell():
    series = Series()
    for second in range(10, 100, 10):
        series.add(second * 1000, Levels(incoming=5))
    assert ([row[0] for row in series.rows()], series.rates()) == ([10_000, 90_000], (0, 0))

    for second in range(100, 8000, 10):
        series.add(second * 1000, Levels(incoming=second * 3, outgoing=second))

    assert series.rates() == (3, 1)
    assert SPAN_MS <= series.rows()[-1][0] - series.rows()[0][0] <= SPAN_MS + 10_000


def test_a_rate_is_the_average_of_half_a_minute():
    trickle, burst, rates = Series(), Series(), {}
    for second in range(0, 60, 2):
        trickle.add(second * 1000, Levels(incoming=second // 5))
        burst.add(second * 1000, Levels(incoming=300 * (second >= 10)))
        rates[second] = trickle.rates()[0], burst.rates()[0]

    assert {round(rates[second][0], 1) for second in range(30, 60, 2)} == {0.2}
    assert [rates[second][1] for second in (8, 30, 38, 40)] == [0, 10, 10, 0]


def test_history_goes_on_after_the_clock_is_set_back():
    series = Series()
    series.add(10 * SPAN_MS, Levels(active=1))
    series.add(SPAN_MS, Levels(active=2))
    assert series.rows() == [[SPAN_MS, 0, 0, 2, 0, 0]]
