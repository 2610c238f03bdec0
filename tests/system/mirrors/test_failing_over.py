"""Two real namespaces, one on PostgreSQL, fail over and back three times under load.

The applications change nothing but the host, and nobody purges anything.
"""

import json
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from azure.servicebus.exceptions import ServiceBusError

from tests.federation.harness import Runner, federate, write_file
from tests.support.operator import Operator
from tests.support.postgres import Postgres
from tests.support.proxy import Proxy
from tests.support.sdk import hasten_sdk
from tests.support.server import Server
from tests.support.waiting import wait_until
from tests.system.mirrors.applications import ENTITIES, Application, Ledger

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

TASK = '[tasks.standby]\npattern = "mirror"\nbetween = ["eu", "us"]'
PATHS = [path for entity in ENTITIES for path in entity.paths]
STATES = ("active", "scheduled", "deferred", "dead_letter")
THREADS = 4


class Trial:
    def __init__(self, stack, folder):
        postgres = stack.enter_context(Postgres(fsync="off"))
        self.sides = {
            "eu": stack.enter_context(Server(folder / "eu")),
            "us": stack.enter_context(Server(folder / "us", "--store", postgres.new_database())),
        }
        link = stack.enter_context(Proxy(self.sides["us"].port, delay_s=0.025))
        endpoints = {"eu": self.sides["eu"], "us": link.route(self.sides["us"].connection_string)}
        self.file = write_file(folder, endpoints, TASK)
        self.runner = stack.enter_context(Runner(self.file))
        self.pool = stack.enter_context(ThreadPoolExecutor(THREADS))
        self.ledger = Ledger()
        self.applications = [Application(ENTITIES[n::THREADS], self.ledger) for n in range(THREADS)]
        for application in self.applications:
            stack.callback(application.close)

    def each(self, action):
        list(self.pool.map(action, self.applications))

    def use(self, name):
        self.each(lambda application: application.use(name, self.sides[name]))

    def load(self, during=lambda: None, kills=False):
        """`during` is called once the load has begun."""
        stop, before = threading.Event(), len(self.ledger.accepted)
        working = [self.pool.submit(each.work, stop) for each in self.applications]
        try:
            wait_until(lambda: len(self.ledger.accepted) > before + 150, what="some load")
            during()
        finally:
            stop.set()
        for each in working:
            with suppress(ServiceBusError if kills else ()):
                each.result()

    def until_in_step(self):
        def nothing_waits():
            rows = json.loads(federate(self.file, "--status", "--json").stdout)
            return all(row["in_step"] and row["messages"] == row["seconds"] == 0 for row in rows)

        finished = set(self.ledger.finished)
        wait_until(nothing_waits, 120, "the mirror to be in step", interval_s=1)
        self.ledger.mirrored |= finished

    def levels(self, side, path):
        levels = Operator(self.sides[side]).levels(path)
        return {state: levels[state] for state in STATES}

    def held(self, side, path):
        states = ["active", "scheduled", "deferred", "dead-lettered"]
        found = Operator(self.sides[side]).search(path, states=states)
        return Counter(message["message_id"] for message in found)

    def fail_over(self, lost, other):
        self.until_in_step()
        unfinished = self.ledger.accepted.keys() - self.ledger.finished
        self.load(during=self.sides[lost].kill, kills=True)
        unfinished -= {copy for copy, _ in self.ledger.deliveries}
        held = {(path, id) for path in PATHS for id in self.held(other, path)}
        assert unfinished and unfinished <= held, "the side that is left lacks part of the backlog"
        self.use(other)
        self.load(during=self.sides[lost].start)


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    with ExitStack() as stack:
        hasten_sdk(stack.enter_context(pytest.MonkeyPatch.context()).setattr)
        trial = Trial(stack, tmp_path_factory.mktemp("mirror"))
        with trial.sides["eu"].admin() as admin:
            for entity in ENTITIES:
                entity.create(admin)
        trial.use("eu")
        trial.load()
        for round in range(3):
            trial.fail_over("eu", "us")
            if round == 1:
                trial.fail_over("us", "eu")
            else:
                trial.load(during=lambda: (trial.runner.kill(), trial.runner.start()))
                trial.until_in_step()
                trial.use("eu")
                trial.load()
        time.sleep(0.5)  # until the last messages that were scheduled are due
        trial.until_in_step()
        trial.each(lambda each: each.drain(lambda path: trial.levels("eu", path)["active"]))
        trial.each(lambda each: each.cancel_scheduled())
        trial.each(Application.close)
        trial.until_in_step()
        yield trial


def test_all_that_was_accepted_is_delivered_and_nothing_else(trial):
    ledger = trial.ledger
    delivered = {copy for copy, _ in ledger.deliveries}
    print(f"{len(ledger.accepted)} accepted, {len(ledger.deliveries) - len(delivered)} repeats")
    assert ledger.accepted.keys() <= delivered <= ledger.tried.keys()
    assert set(ledger.accepted.values()) == {"eu", "us"}


def test_nothing_comes_again_once_its_end_was_mirrored(trial):
    assert trial.ledger.mirrored and trial.ledger.repeats_of_mirrored == []


def test_a_session_keeps_the_order_in_which_each_side_accepted_it(trial):
    orders = defaultdict(list)
    for path, id in dict.fromkeys(copy for copy, _ in trial.ledger.deliveries):
        if "sessions" in path:
            orders[path, trial.ledger.tried[path, id]].append(int(id))
    assert len(orders) == 2 * sum("sessions" in path for path in PATHS)
    assert all(order == sorted(order) for order in orders.values())


def test_both_sides_end_the_same_with_only_what_was_put_aside(trial):
    for path in PATHS:
        held, levels = trial.held("eu", path), trial.levels("eu", path)
        assert (held, levels) == (trial.held("us", path), trial.levels("us", path)), path
        assert levels["active"] == 0
        aside = {id for (at, id) in trial.ledger.finished if at == path and int(id) % 3 < 2}
        if "fussy" in path:
            assert aside <= held.keys() and set(held.values()) == {1}
        else:  # the answer to a kill's last scheduling may be lost, and with it the number
            assert held.keys() <= {"never"} and held["never"] <= 4


def test_both_sides_have_the_last_state_of_each_session(trial):
    for entity in ENTITIES:
        for subscription in entity.subscriptions if "sessions" in entity.kind else ():
            states = set()
            for server in trial.sides.values():
                with server.client() as client, entity.receiver(client, subscription) as receiver:
                    states.add(receiver.session.get_state())
            assert len(states) == 1 and None not in states, entity
