"""The record of shapes, and what a change to them takes. test_releases.py runs two versions."""

import pytest

from tests.cluster.record_frames import RECORDS, misfits, record
from trunkline.cluster import shapes
from trunkline.model.catalogue import Entity
from trunkline.servicebus.entities import EntityDescription, Kind
from trunkline.servicebus.errors import BusError
from trunkline.storage.catalogue_encoding import decode_entity, encode_entity

FACTS = ["Go -> int", "Go.far: bool = False", "Go.queue: int", "Way", "Way.LEFT", "Way.RIGHT"]


def test_no_shape_has_changed_without_being_recorded():
    files = shapes.record_files(RECORDS)
    recorded = shapes.read_record(files[max(files)])
    changes = sorted(set(recorded) ^ set(shapes.facts()))
    assert not changes, f"Run `python -m tests.cluster.record_frames` for {changes}"


def test_this_release_can_speak_the_previous_version():
    assert shapes.record_files().keys() == shapes.record_files(RECORDS).keys()  # it is installed
    for path in shapes.record_files(RECORDS).values():
        assert misfits(shapes.read_record(path), shapes.facts()) == []


def test_a_change_after_a_release_begins_a_new_version_and_two_are_kept(tmp_path):
    def recorded(release, *added):
        record(tmp_path, release, [*FACTS, *added])
        return {n: shapes.read_record(p)[6:] for n, p in shapes.record_files(tmp_path).items()}

    assert recorded("1.0") == {1: []}
    assert recorded("1.0", "A") == {1: ["A"]}
    assert recorded("1.1", "A") == {1: ["A"]}
    assert recorded("1.1", "B") == {1: ["A"], 2: ["B"]}
    assert recorded("1.1", "C") == {1: ["A"], 2: ["C"]}
    assert recorded("1.2", "D") == {2: ["C"], 3: ["D"]}


@pytest.mark.parametrize(
    ("gone", "new", "complaint"),
    [
        (None, "Go.near: int", "needs a default"),
        ("Go.queue: int", None, "has no default"),
        ("Go.queue: int", "Go.queue: str", "add a field"),
        ("Go.far: bool = False", "Go.far: bool = True", "add a field"),
        ("Go -> int", "Go -> str", "add a command"),
        (None, "Go.near: int = 0", None),
        ("Go.far: bool = False", None, None),
        ("Go.queue: int", "Go.queue: int = 0", None),
        ("Way.LEFT", "Way.UP", None),
    ],
)
def test_a_change_that_the_previous_release_could_not_follow_is_refused(
    tmp_path, gone, new, complaint
):
    record(tmp_path, "1.0", FACTS)
    changed = [fact for fact in (*FACTS, new) if fact not in (gone, None)]
    if complaint is None:
        assert record(tmp_path, "1.1", changed).name == "2.txt"
    else:
        with pytest.raises(ValueError, match=complaint):
            record(tmp_path, "1.1", changed)
        assert list(shapes.record_files(tmp_path)) == [1]


def test_a_later_releases_setting_is_ignored_only_while_it_is_off():
    entity = Entity(1, "q", EntityDescription(Kind.QUEUE), (0,))
    row = encode_entity(entity)

    def with_later(value):
        return decode_entity((*row[:2], f'{{"later":{value},{row[2][1:]}', *row[3:]))

    assert with_later("null") == with_later("false") == entity
    with pytest.raises(BusError, match="'later', which this release lacks"):
        with_later("true")
