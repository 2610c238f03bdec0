import shutil

import pytest
from azure.servicebus.exceptions import ServiceBusError
from prometheus_client.parser import text_string_to_metric_families

from tests.gateway.http.operations.traffic import kill, send, take
from tests.support.operator import ApiError, Operator
from tests.support.server import Server
from trunkline.servicebus.message_json import time_text


def scrape(api):
    families = text_string_to_metric_families(api.fetch("GET", "metrics").decode())
    return [sample for family in families for sample in family.samples]


def total(samples, name, **labels):
    chosen = [
        sample.value
        for sample in samples
        if sample.name == f"trunkline_{name}" and sample.labels.items() >= labels.items()
    ]
    assert chosen, f"There is no {name} with {labels}."
    return sum(chosen)


def test_metrics_follow_what_clients_do(api, client, name):
    api.create(name, enable_partitioning=True)
    send(client, name, *"abcde", partition_key="k")
    api.send(name, "later", scheduled_ms=4_000_000_000_000)
    kill(client, name, 1)
    with client.get_queue_receiver(name) as receiver:
        done, deferred, _ = take(receiver, 3)
        receiver.complete_message(done)
        receiver.defer_message(deferred)

        samples = scrape(api)

    states = {"active": 2, "scheduled": 1, "deferred": 1, "dead_lettered": 1, "transferring": 0}
    assert {s: total(samples, "entity_messages", entity=name, state=s) for s in states} == states
    counters = {"incoming": 6, "outgoing": 1, "dead_lettered": 1}
    assert {
        c: total(samples, f"entity_{c}_messages_total", entity=name) for c in counters
    } == counters
    assert total(samples, "entity_locked_messages", entity=name) == 1
    assert 0 < total(samples, "entity_oldest_message_age_seconds", entity=name) < 240
    assert total(samples, "entity_size_limit_bytes", entity=name) == 16 << 30
    assert total(samples, "store_available") == 4
    assert (
        total(samples, "store_size_bytes") >= total(samples, "entity_size_bytes", entity=name) > 0
    )
    assert total(samples, "connections") >= 1 and total(samples, "links") >= 1


def test_commits_are_timed_and_refusals_counted(server, api, client, name):
    api.create(name)
    before = scrape(api)
    for _ in range(3):
        api.send(name)
    with pytest.raises(ServiceBusError), client.get_queue_sender(f"{name}-missing"):
        pass
    with pytest.raises(ApiError, match="401"):
        Operator(server, "").get("keys")
    after = scrape(api)

    def rise(metric, **labels):
        return total(after, metric, **labels) - total(before, metric, **labels)

    assert rise("store_commit_seconds_count") == rise("store_commit_seconds_bucket", le="+Inf") >= 3
    assert rise("store_sync_seconds_count") >= 3
    assert rise("store_commit_seconds_sum") > rise("store_sync_seconds_sum") > 0
    assert rise("refusals_total", reason="not_found") >= 1
    assert rise("refusals_total", reason="unauthorized") == 1
    assert rise("refusals_total", reason="quota") == total(after, "store_full") == 0
    free = total(after, "store_free_bytes", store="0")
    assert free == pytest.approx(shutil.disk_usage(server.folder).free, abs=2 << 30)
    assert free < total(after, "store_capacity_bytes", store="0")


def test_the_oldest_message_is_the_first_that_still_waits(api, name):
    api.create(name, "topic")
    path = api.create(f"{name}/Subscriptions/s", "subscription")
    for body in "first", "second":
        api.send(name, body)
    first = api.levels(path)
    sent = [message["enqueued_time"] for message in api.search(path)]

    api.walk("purge", path, states=["active"], text="first")
    second = api.levels(path)
    api.walk("purge", path, states=["active"])

    assert first["incoming"] == 2
    assert [time_text(each["oldest_ms"]) for each in (first, second)] == sent
    assert api.levels(path)["oldest_ms"] == 0


def test_the_metrics_token_opens_nothing_else(server, api, name):
    api.create(name)
    token = server.run("metrics-token").stdout.strip()
    prometheus = Operator(server, f"SharedAccessSignature {token}")

    assert total(scrape(prometheus), "entity_available", entity=name) == 1
    assert prometheus.get("entities")["entities"] == []
    with pytest.raises(ApiError, match="403"):
        prometheus.search(name)
    with pytest.raises(ApiError, match="401"):
        prometheus.get("keys")
    with pytest.raises(ApiError, match="401"):
        Operator(server, "").fetch("GET", "metrics")


def test_a_store_that_is_down_shows_as_such_and_gives_no_false_counts(tmp_path):
    with Server(tmp_path / "data", "--testing") as server:
        api = Operator(server)
        api.create("q", enable_partitioning=True)
        for _ in range(16):
            api.send("q")
        api.fetch("POST", "testing/take-down?store=1")

        samples = scrape(api)

        assert total(samples, "store_available") == 3
        assert total(samples, "entity_available", entity="q") == 0
        assert not [each for each in samples if each.name == "trunkline_entity_messages"]
        shown = api.get("entity", entity="q")
        assert (shown["complete"], shown["levels"]["active"]) == (False, 12)
        with pytest.raises(ApiError, match=r"503.*Store 1 is unavailable"):
            api.post("purge", entity="q", states=["active"])
        assert api.levels("q")["active"] == 12
