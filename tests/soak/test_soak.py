"""That the soak still runs, and that its checks can fail."""

import random
import signal
import sys
from contextlib import suppress

import pytest

from tests.soak.flatness import GAUGES, MEMORY, PAYLOADS, Stretch, compare
from tests.soak.ledger import Ledger, body_of
from tests.soak.run import Soak


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
async def test_a_short_soak_delivers_everything(tmp_path):
    soak = Soak(tmp_path)
    await soak.run(2, [(0.5, signal.SIGKILL), (0.5, signal.SIGTERM)])
    assert soak.ledger.faults == []
    assert len(soak.ledger.accepted) == 15  # every place where messages end
    assert all(stretch.samples[0][MEMORY] > 0 for stretch in soak.stretches)


def stretch(level, gauge=MEMORY, seconds=600):
    """`level` gives the gauge's value at each second. The other gauges are still."""
    still = dict.fromkeys(GAUGES, 10)
    return Stretch(seconds, [still | {gauge: level(second)} for second in range(seconds)])


def growing(*stretches):
    return [(each.gauge, each.span) for each in compare(stretches) if not each.flat]


def test_warming_up_noise_and_spikes_are_flat():
    noise = random.Random(1)
    settling = stretch(lambda s: 60 + min(s, 120) / 4 + noise.random() + 50 * (s % 20 == 19))
    assert growing(settling, settling) == []


@pytest.mark.parametrize("gauge", GAUGES, ids=lambda gauge: gauge.name)
def test_a_leak_that_each_restart_hides_is_found(gauge):
    leaking = stretch(lambda s: 80 + s * gauge.allowance / 250, gauge)
    assert growing(leaking, leaking) == [(gauge, "stretch 1"), (gauge, "stretch 2")]


def test_growth_from_one_stretch_to_another_is_found():
    short = stretch(lambda s: s, seconds=60)
    assert growing(stretch(lambda _: 80), short, stretch(lambda _: 84)) == [
        (MEMORY, "stretch 1 to 3")
    ]


def test_a_restart_may_leave_only_so_many_payloads():
    first, second, third = (stretch(lambda _, mib=mib: mib, PAYLOADS) for mib in (5, 12, 30))
    assert growing(first, second) == []
    assert growing(first, third) == [(PAYLOADS, "stretch 1 to 2")]


def test_the_ledger_names_each_kind_of_fault():
    ledger = Ledger()
    lost, twice, damaged, unconfirmed, in_doubt, stray = ledger.new_ids(6, size=9)
    with ledger.sending([lost, twice, damaged, unconfirmed], "q"):
        pass
    with suppress(ConnectionError), ledger.sending([in_doubt], "q"):
        raise ConnectionError
    with suppress(ConnectionError), ledger.completing("q", [(unconfirmed, body_of(unconfirmed))]):
        raise ConnectionError
    for key in (twice, twice, unconfirmed, damaged, stray):
        body = b"other" if key == damaged else body_of(key)
        with ledger.completing("q", [(key, body)]):
            pass
    ledger.close()
    assert ledger.faults == [
        f"q gave {twice} again after its completion",
        f"q gave {damaged} with another body",
        f"q gave {stray}, which was never sent there",
        f"q never gave {lost}",
    ]
