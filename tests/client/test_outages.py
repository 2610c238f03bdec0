"""Two namespaces, a sender and a receiver, each a process, are killed in turn under load.

OUTAGE_MESSAGES sets how many messages each test sends, and adds the slower variants.
"""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from tests.client.namespaces import two_namespaces
from tests.client.programs import QUEUE, id_of
from tests.support.waiting import wait_until

COUNT = int(os.environ.get("OUTAGE_MESSAGES", "200"))
IN_FULL = "OUTAGE_MESSAGES" in os.environ
STAGES = 10
PATIENCE_S = 60 + COUNT / 10
ALL = [id_of(number) for number in range(COUNT)]

if IN_FULL:
    pytestmark = pytest.mark.timeout(1800)


class Program:
    def __init__(self, folder, form, piece, namespaces):
        texts = [each.connection_string for each in namespaces]
        self._command = [sys.executable, "-m", "tests.client.programs", folder, form, piece, *texts]
        self._log = folder / f"{piece}.log"
        self.start()

    def start(self):
        with self._log.open("ab") as log:
            root = Path(__file__).parents[2]
            self._process = subprocess.Popen(self._command, cwd=root, stdout=log, stderr=log)

    def kill(self):
        self._process.kill()
        self._process.wait()


class Outage:
    def __init__(self, folder, namespaces):
        self.folder = folder
        self.a, self.b = self.namespaces = namespaces
        self.programs = []
        self.limit = 0
        for each in namespaces:
            each.create_queue(QUEUE, lock_duration=timedelta(seconds=5))
        (folder / "sent").touch()
        self._allow(0)
        self.database = sqlite3.connect(folder / "app.db", timeout=60, isolation_level=None)
        self.database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE effects (id)")

    def run(self, form, piece):
        self.programs.append(Program(self.folder, form, piece, self.namespaces))
        return self.programs[-1]

    def close(self):
        for program in self.programs:
            program.kill()
        self.database.close()

    def noted(self, file):
        return (self.folder / file).read_text().split()

    def effects(self):
        return sorted(id for (id,) in self.database.execute("SELECT id FROM effects"))

    def stage(self, fault=lambda: None, *, limit=None):
        """Lets more messages go, strikes while they are going, and returns their ids."""
        first = self.limit
        self._allow(limit or first + COUNT // STAGES)
        wait_until(lambda: len(self.noted("sent")) > first, interval_s=0.002)
        fault()
        wait_until(lambda: len(self.noted("sent")) == self.limit, PATIENCE_S, interval_s=0.05)
        return ALL[first : self.limit]

    def crash(self, program):
        self.stage(lambda: (program.kill(), program.start()))

    def crash_receiver_at_work(self, receiver):
        before = len(self.effects())

        def strike():
            wait_until(lambda: len(self.effects()) > before, interval_s=0.002)
            receiver.kill()
            receiver.start()

        self.stage(strike)

    def lose_a_reply(self):
        """Whichever namespace stores one chosen message, its answer goes astray."""
        proxies = [each.proxy for each in self.namespaces]
        for proxy in proxies:
            proxy.drop_replies(after=id_of(self.limit + 1).encode())

        def heal_once_lost():
            wait_until(lambda: any(proxy.bytes_dropped for proxy in proxies))
            for proxy in proxies:
                proxy.heal()

        self.stage(heal_once_lost)

    def await_drained(self, *namespaces):
        wait_until(
            lambda: not any(each.count(QUEUE) for each in namespaces), PATIENCE_S, interval_s=0.2
        )

    def _allow(self, limit):
        self.limit = limit
        (self.folder / "next").write_text(str(limit))
        (self.folder / "next").replace(self.folder / "limit")


@pytest.fixture
def outage(tmp_path):
    with two_namespaces(tmp_path) as pair, contextlib.closing(Outage(tmp_path, pair)) as outage:
        yield outage


def test_active_loses_nothing_that_both_accepted_when_one_is_destroyed(outage):
    sender, receiver = outage.run("sync", "ActiveSender"), outage.run("async", "MergedReceiver")
    outage.stage()
    for each in outage.namespaces:
        outage.stage(each.server.kill)
        each.server.start()
    outage.crash(sender)
    outage.crash_receiver_at_work(receiver)
    outage.lose_a_reply()
    outage.await_drained(*outage.namespaces)
    assert outage.effects() == ALL[: outage.limit]

    receiver.kill()
    outage.stage(limit=COUNT)
    wait_until(lambda: ALL[-1] in outage.noted("in_both"))
    assert set(outage.noted("in_both")) - set(outage.effects())
    outage.a.server.kill()
    shutil.rmtree(outage.a.server.folder)
    receiver.start()
    outage.await_drained(outage.b)
    effects = outage.effects()
    assert set(outage.noted("in_both")) <= set(effects)
    assert len(effects) == len(set(effects))


@pytest.mark.parametrize(
    ("sends", "receives", "piece"),
    [("sync", "sync", "MergedReceiver"), ("async", "async", "FailoverReceiver")][: 1 + IN_FULL],
)
def test_passive_delivers_what_was_stranded_and_each_takes_effect_once(
    outage, sends, receives, piece
):
    sender = outage.run(sends, "PassiveSender")
    outage.stage()
    stranded = set(outage.a.ids(QUEUE)) - set(outage.b.ids(QUEUE))
    outage.stage(outage.a.server.kill)
    receiver = outage.run(receives, piece)
    last = outage.stage()[-1]
    wait_until(lambda: last in outage.effects(), PATIENCE_S, interval_s=0.1)
    assert stranded and stranded.isdisjoint(outage.effects())
    outage.a.server.start()
    outage.stage(outage.b.server.kill)
    outage.b.server.start()
    outage.crash(sender)
    outage.crash_receiver_at_work(receiver)
    outage.lose_a_reply()
    outage.stage(limit=COUNT)
    outage.await_drained(*outage.namespaces)
    assert outage.effects() == ALL


def test_an_outbox_delivers_everything_in_order_after_both_were_down(outage):
    sender = outage.run("sync", "Outbox")
    outage.stage()
    outage.lose_a_reply()
    outage.crash(sender)
    outage.stage(outage.a.server.kill)
    outage.stage(outage.b.server.kill)
    first_offline = outage.limit
    outage.crash(sender)
    outage.stage(limit=COUNT)
    outage.b.server.start()
    wait_until(lambda: outage.b.count(QUEUE) >= COUNT - first_offline, PATIENCE_S)
    wait_until(lambda: ALL[-1] in outage.b.ids(QUEUE))
    outage.a.server.start()

    arrivals = [each.ids(QUEUE) for each in outage.namespaces]
    assert sum(map(len, arrivals)) > COUNT  # The message whose reply was lost came twice.
    in_a, in_b = (list(dict.fromkeys(ids)) for ids in arrivals)
    assert (in_a, in_b) == (sorted(in_a), sorted(in_b))
    assert in_b[first_offline - COUNT :] == ALL[first_offline:]
    assert sorted({*in_a, *in_b}) == ALL
