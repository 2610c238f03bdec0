import pytest

from tests.federation.mirrors.sides import Sides
from trunkline.federation.patterns import link


@pytest.fixture
async def sides(tmp_path, monkeypatch):
    monkeypatch.setattr(link, "FOLLOW_EVERY_S", 0.1)
    sides = Sides(tmp_path)
    yield sides
    await sides.stop(*sides)
