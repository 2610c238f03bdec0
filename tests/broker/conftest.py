from contextlib import contextmanager

import pytest

from tests.broker.bus import Bus
from trunkline.servicebus.errors import BusError


@pytest.fixture
async def bus(tmp_path, caplog):
    bus = Bus(tmp_path)
    await bus.start()
    yield bus
    await bus.stop()
    crashes = [record for record in caplog.get_records("call") if record.exc_info]
    assert not crashes, "A broker stopped on a bug."


@contextmanager
def refused(fault):
    with pytest.raises(BusError) as caught:
        yield caught
    assert caught.value.fault is fault
