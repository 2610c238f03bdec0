"""How a node catches up with the catalogue."""

import pytest

from trunkline.cluster import journal
from trunkline.cluster.journal import Journal
from trunkline.model.catalogue import Catalogue, Change, Entity, Identity
from trunkline.servicebus.entities import EntityDescription, Kind


@pytest.mark.parametrize("entries_max", [1, 100])
def test_a_journal_brings_any_older_catalogue_up_to_date(monkeypatch, entries_max):
    def queue(entity_id, path, **settings):
        return Entity(entity_id, path, EntityDescription(Kind.QUEUE, **settings), (0,))

    monkeypatch.setattr(journal, "ENTRIES_MAX", entries_max)
    history = [
        Change(1, 3, (queue(1, "a"), queue(2, "b"))),
        Change(2, 4, (queue(3, "c"),), inventory="{}"),
        Change(3, 5, (queue(4, "A"),), (1,)),
        Change(4, 5, (queue(2, "b", max_delivery_count=1),), (3,)),
    ]
    newest = Catalogue(Identity())
    newest.apply(history[0])
    source = Journal(newest)
    for change in history[1:]:
        newest.apply(change)
    for version in range(len(history)):
        behind = Catalogue(newest.identity)
        for change in history[:version]:
            behind.apply(change)
        Journal(behind).apply(source.since(version))
        assert (behind.version, list(behind.entities())) == (4, list(newest.entities()))
        assert behind.inventory == "{}"
    assert "{}" not in source.since(2)
