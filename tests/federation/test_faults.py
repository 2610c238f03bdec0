"""Every pattern at once between three regions, while each process and link fails in turn.

Each fault comes at the worst moment: a target has stored copies, and the runner has not heard so.
"""

from contextlib import ExitStack

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.management import SqlRuleAction, SqlRuleFilter

from tests.federation.harness import (
    Runner,
    bodies,
    by_session,
    count,
    federate,
    properties,
    receiver,
    send,
    settle,
    take,
    until_count,
    write_file,
)
from tests.support.proxy import Proxy
from tests.support.server import Server
from tests.support.waiting import wait_until

WAVE = 12
SHORT = {"lock_duration": "PT5S"}
TASKS = """
[tasks.plain]
from = "eu/plain"
to = "us/plain"

[tasks.sessions]
from = "eu/sessions"
to = "us/sessions"

[tasks.split]
from = ["eu/tills", "asia/tills"]
routes = [{ where = "n % 2 = 0", to = "us/even" }, { where = "n % 2 = 1", to = "us/odd" }]

[tasks.news]
from = "eu/news"
to = "us/news"
lock = "5s"

[tasks.prices]
pattern = "all-active"
between = ["eu/prices", "us/prices", "asia/prices"]
lock = "5s"

[tasks.payments]
pattern = "active-passive"
between = ["eu/payments", "us/payments"]
lock = "5s"

[tasks.jobs]
pattern = "spillover"
between = ["eu/jobs", "us/jobs"]

[tasks.by-hand-west]
from = "eu/by-hand/Subscriptions/replication"
to = "us/by-hand"

[tasks.by-hand-east]
from = "us/by-hand/Subscriptions/replication"
to = "eu/by-hand"
"""


def create_entities(server):
    with server.admin() as admin:
        for queue in ("plain", "tills", "even", "odd"):
            admin.create_queue(queue, enable_partitioning=queue == "odd", **SHORT)
        admin.create_queue("sessions", requires_session=True, **SHORT)
        admin.create_queue("jobs", max_delivery_count=1, **SHORT)
        for topic in ("news", "prices", "payments", "by-hand"):
            admin.create_topic(topic)
            admin.create_subscription(topic, "app", requires_session=topic == "news")
        admin.create_subscription("by-hand", "replication", **SHORT)
        admin.delete_rule("by-hand", "replication", "$Default")
        rule = {
            "filter": SqlRuleFilter("replication IS NULL"),
            "action": SqlRuleAction("SET replication = 1"),
        }
        admin.create_rule("by-hand", "replication", "replication", **rule)


class Storm:
    def __init__(self, eu, us, asia):
        self.regions = {"eu": eu, "us": us, "asia": asia}
        self.eu, self.us, self.asia = eu, us, asia
        self.published = 0

    def sent(self, region):
        return [f"{region}-{n}" for n in range(self.published)]

    def publish_wave(self):
        numbers = range(self.published, self.published + WAVE)
        self.published += WAVE
        paths = {
            "eu": ["plain", "sessions", "tills", "news", "prices", "payments", "jobs", "by-hand"],
            "us": ["prices", "by-hand"],
            "asia": ["tills", "prices"],
        }
        for region, server in self.regions.items():
            for path in paths[region]:
                send(server, path, [self._message(region, path, n) for n in numbers])
        settle(self.eu, "jobs", WAVE, "abandon_message")
        settle(self.eu, "payments/Subscriptions/app", WAVE // 2, "complete_message")

    @staticmethod
    def _message(region, path, n):
        session = f"s{n % 3}" if path in ("sessions", "news") else None
        return ServiceBusMessage(
            f"{region}-{n}", session_id=session, application_properties={"n": n}
        )


@pytest.fixture(scope="module")
def storm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("storm")
    with ExitStack() as stack:
        storm = Storm(*(stack.enter_context(Server(folder / n)) for n in ("eu", "us", "asia")))
        links = {n: stack.enter_context(Proxy(each.port)) for n, each in storm.regions.items()}
        for server in storm.regions.values():
            create_entities(server)
        endpoints = {n: links[n].route(each.connection_string) for n, each in storm.regions.items()}
        file = write_file(folder, endpoints, TASKS)
        assert federate(file, "--prepare").returncode == 0
        runner = stack.enter_context(Runner(file))

        def cut_links():
            for link in links.values():
                link.cut()

        def crash(process):
            return lambda: (process.kill(), process.start())

        for fault in (crash(runner), crash(storm.eu), crash(storm.us), cut_links):
            runner.until("running")
            until_count(storm.us, "plain", storm.published)
            links["us"].drop_replies(after=f"eu-{storm.published}".encode())
            storm.publish_wave()
            wait_until(lambda: count(storm.us, "plain") > storm.published - WAVE)
            assert count(storm.eu, "plain") > 0
            fault()
            links["us"].heal()
            wait_until(lambda: runner.samples("state", state="running").count(0))
        runner.until("running")
        wait_until(lambda: _nothing_left(storm), what="every source to drain", interval_s=0.2)
        wait_until(lambda: _is_mirrored(storm), what="the standby to be in step", interval_s=0.2)
        assert runner.stop() == 0
        yield storm


def _is_mirrored(storm):
    path = "payments/Subscriptions/app"
    return _peek(storm.eu, path) == _peek(storm.us, path)


def _peek(server, path):
    with server.client() as client, receiver(client, path) as source:
        return bodies(source.peek_messages(250))


def _nothing_left(storm):
    sources = [(storm.eu, path) for path in ("plain", "sessions", "tills", "jobs/$DeadLetterQueue")]
    sources += [(storm.asia, "tills")]
    for server in storm.regions.values():
        with server.admin() as admin:
            sources += [
                (server, f"{topic}/Subscriptions/{each.name}")
                for topic in ("news", "prices", "payments", "by-hand")
                for each in admin.list_subscriptions(topic)
                if each.name != "app"
            ]
    return not any(count(server, path) for server, path in sources)


def test_a_move_loses_and_doubles_nothing(storm):
    assert sorted(bodies(take(storm.us, "plain", storm.published))) == sorted(storm.sent("eu"))
    assert count(storm.eu, "plain/$DeadLetterQueue") == 0


@pytest.mark.parametrize("path", ["sessions", "news/Subscriptions/app"])
def test_sessions_keep_their_order(storm, path):
    arrived = by_session(take(storm.us, path, storm.published, sessions=True))
    assert arrived == {f"s{n}": storm.sent("eu")[n::3] for n in range(3)}


@pytest.mark.parametrize(("path", "remainder"), [("even", 0), ("odd", 1)])
def test_two_sources_are_merged_and_split(storm, path, remainder):
    expected = storm.sent("eu")[remainder::2] + storm.sent("asia")[remainder::2]
    assert sorted(bodies(take(storm.us, path, storm.published))) == sorted(expected)


@pytest.mark.parametrize("region", ["eu", "us", "asia"])
def test_each_replica_has_every_publication_once_in_its_publishers_order(storm, region):
    arrived = bodies(take(storm.regions[region], "prices/Subscriptions/app", 3 * storm.published))
    for publisher in storm.regions:
        assert [each for each in arrived if each.startswith(publisher)] == storm.sent(publisher)


def test_the_standby_holds_just_the_unfinished_backlog(storm):
    left = storm.published // 2
    assert bodies(take(storm.us, "payments/Subscriptions/app", left)) == storm.sent("eu")[left:]


def test_each_failed_job_spilled_once(storm):
    assert sorted(bodies(take(storm.us, "jobs", storm.published))) == sorted(storm.sent("eu"))
    assert count(storm.eu, "federation.jobs.dead-letters") == 0


@pytest.mark.parametrize("region", ["eu", "us"])
def test_microsofts_hand_made_rule_works_with_plain_moves(storm, region):
    arrived = take(storm.regions[region], "by-hand/Subscriptions/app", 2 * storm.published)
    assert sorted(bodies(arrived)) == sorted(storm.sent("eu") + storm.sent("us"))
    assert all(("replication" in properties(m)) != str(m).startswith(region) for m in arrived)
