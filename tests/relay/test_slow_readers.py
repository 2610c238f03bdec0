import pytest

from tests.relay import slow_readers


@pytest.mark.parametrize("way", slow_readers.WAYS)
async def test_a_slow_reader_slows_its_sender(server, shared, name, way):
    await slow_readers.prove(way, name, shared.text, shared.text, [server.pid])
