from random import Random

import pytest

from tests.storage.conftest import kind_url, open_store, postgres, url  # noqa: F401
from trunkline.broker import removals
from trunkline.broker.removals import Removals, edges_of
from trunkline.broker.write_batch import WriteBatch
from trunkline.model.records import Usage


@pytest.mark.parametrize("seed", range(3))
async def test_ranges_hold_exactly_what_was_added_and_close_up(open_store, seed, monkeypatch):  # noqa: F811
    monkeypatch.setattr(removals, "EDGES_MAX", 16)
    random, store = Random(seed), await open_store()
    batch = WriteBatch(store, await store.summary(), lambda _: Usage(), 0, 1)
    numbers, added = random.sample(range(1, 600), 599), set()
    gone = Removals(batch, "m/")
    while numbers:
        some = [numbers.pop() for _ in range(min(random.randint(1, 40), len(numbers)))]
        assert await gone.add("a", edges_of(some))
        assert not await gone.add("a", edges_of(some))
        added.update(some)
        if random.random() < 0.5 or not numbers:
            await gone.save()
            await batch.commit()
            gone = random.choice([gone, Removals(batch, "m/")])
        for number in random.sample(range(601), 40):
            assert await gone.has("a", number) == (number in added)
        assert not await gone.has("a.0", some[0])
    assert [(series, edges) for series, _, edges in await gone.read(("", 0), 9)] == [
        ("a", [1, 600])
    ]
