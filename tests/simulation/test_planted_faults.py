"""The simulation can fail: each of these edits, made in a copy of the source, breaks a promise."""

import re
import shutil
from pathlib import Path

import pytest

import trunkline
from tests.simulation.test_seeds import IN_FULL, ROOT, simulate
from tests.simulation.world import World

SEEDS_MAX = 400
CACHED = {"PYTHONDONTWRITEBYTECODE": ""}  # or each run would parse the whole copy again

# name: (file, its text, what replaces it, the workload, the promise that must break)
PLANTED = {
    "accept before the commit": (
        "trunkline/gateway/amqp/incoming_link.py",
        "future.add_done_callback(partial(self._stored, transfers, size))",
        "self._answer(transfers, ACCEPTED, size)",
        "queue",
        "no loss",
    ),
    "confirm a settlement that failed": (
        "trunkline/gateway/amqp/dispositions.py",
        "self._link.settle(waiting, rejected(error))\n            return",
        "self._link.settle(waiting, answer)\n            return",
        "queue",
        "never returns",
    ),
    "forget the forwarding checkpoint": (
        "trunkline/broker/forwarding_target.py",
        "        checkpoints.save(era)\n",
        "",
        "forwarding",
        "stored once",
    ),
    "begin no new era": (
        "trunkline/broker/write_batch.py",
        "return random.getrandbits(62) + 1",
        "return 1",
        "forwarding",
        "no loss",
    ),
    "let the watermark pass a locked copy": (
        "trunkline/broker/eras.py",
        "Stamp(era, watermark)",
        "Stamp(era, copy.sequence)",
        "federation",
        "no loss",
    ),
    "commit a transaction step by step": (
        "trunkline/broker/transactions.py",
        "            apply_settle(state, part)\n",
        "            apply_settle(state, part)\n            await state.batch.commit()\n",
        "transactions",
        "whole or not at all",
    ),
    "forget what was prepared": (
        "trunkline/broker/spanning.py",
        "    state.batch.set_checkpoint(_PREPARED_KEY, command.transaction, row)\n",
        "",
        "spanning",
        "whole or not at all",
    ),
    "let a selector miss what comes back": (
        "trunkline/broker/lifecycle.py",
        "if state.cursors.queues:",
        "if False:",
        "selectors",
        "progress",
    ),
    "federate without the origin": (
        "trunkline/federation/connectors/servicebus_target.py",
        "if not self._extended:",
        "if True:",
        "federation",
        "stored once",
    ),
    "forget the receivers of a store that returns": (
        "trunkline/routing/dispatchers.py",
        "for ready_key in list(self._listeners[store]):",
        "for ready_key in []:",
        "topic",
        "progress",
    ),
    "fan out at once, whatever it costs": (
        "trunkline/broker/machine.py",
        "budget.grant(2 * work)",
        "budget.grant(2000 * work)",
        "wide_topic",
        "bounded steps",
    ),
    "set a fan-out's cursor one too far": (
        "trunkline/broker/topics.py",
        "        copy.set_fan_out_cursor(cursor)\n",
        "        copy.set_fan_out_cursor(cursor + cursor_at(1))\n",
        "wide_topic",
        "whole or not at all",
    ),
    "let a message fail its store": (
        "trunkline/broker/receive.py",
        "set_aside_after(state, copies[0], error)",
        "raise",
        "queue",
        "isolation",
    ),
    # The product's check is a PostgreSQL function, so this edits the model of it.
    "skip the epoch check": (
        "tests/simulation/database.py",
        "if self._disk.epoch != self.epoch:",
        "if False:",
        "queue",
        "any",  # a late commit can do damage of every kind
    ),
}
# Few seeds show these, so the search for one is left to the full run.
RARE = {
    "forget what was prepared",
    "let a selector miss what comes back",
    "forget the forwarding checkpoint",
    "begin no new era",
}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """Without compiled modules, which would hide an edit."""
    folder = tmp_path_factory.mktemp("source")
    plain = shutil.ignore_patterns("*.so", "*.pyd", "static")
    shutil.copytree(Path(trunkline.__file__).parent, folder / "trunkline", ignore=plain)
    not_code = shutil.ignore_patterns("node_modules", "*.zip")
    shutil.copytree(ROOT / "tests", folder / "tests", ignore=not_code)
    return folder


def test_every_edit_still_fits_the_source(copy):
    assert set(PLANTED) >= RARE
    for name, (file, old, *_) in PLANTED.items():
        assert (copy / file).read_text().count(old) == 1, name


@pytest.mark.parametrize("name", [name for name in PLANTED if IN_FULL or name not in RARE])
def test_a_planted_fault_is_caught(copy, name):
    file, old, new, workload, promise = PLANTED[name]
    source = (copy / file).read_text()
    assert source.count(old) == 1
    (copy / file).write_text(source.replace(old, new))
    try:
        report = simulate(
            0, SEEDS_MAX, "--workload", workload, "--until", promise, cwd=copy, **CACHED
        )
    finally:
        (copy / file).write_text(source)
    name_pattern = ".+?" if promise == "any" else promise
    caught = re.search(rf"seed (\d+) failed: Broken: {name_pattern}:", report)
    assert caught, report
    World(int(caught[1]), workload).run()  # without the edit, that seed passes
