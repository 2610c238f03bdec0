"""Merging a catalogue's items, along a chain of sides that change, go back in time and are lost."""

import itertools
import random

import pytest
from msgspec import structs

from trunkline.servicebus.catalogue_items import (
    EDITS_MAX,
    EntityValue,
    Item,
    KeyValue,
    after_change,
    after_deletion,
    merge,
    taken,
    was_replaced,
)
from trunkline.servicebus.entities import Right

IDS = map(str, itertools.count())
SEND, LISTEN = frozenset([Right.SEND]), frozenset([Right.LISTEN])


def changed(item, value):
    took = taken(item.value, value) if item.name == "#key" else ()
    if value is None:
        return Item(item.name, after_deletion(item.name, item.history, took, next(IDS), 1))
    return Item(item.name, after_change(item.name, item.history, took, next(IDS)), value)


def merged(first, second):
    return merge(first, second, next(IDS))


def queue(note):
    return EntityValue("q", {"user_metadata": note})


def key(rights=SEND | LISTEN, secrets=("p", "s")):
    return KeyValue("key", frozenset(rights), secrets)


QUEUE, KEY = changed(Item("q"), queue("shared")), changed(Item("#key"), key())


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        (changed(QUEUE, queue("one")), changed(QUEUE, queue("two")), queue("one")),
        (changed(QUEUE, queue("one")), changed(QUEUE, None), queue("one")),
        (changed(QUEUE, None), changed(QUEUE, queue("two")), None),
        (QUEUE, changed(QUEUE, queue("later")), queue("later")),
        (Item("q"), QUEUE, queue("shared")),
        (Item("q", None, queue("fresh")), QUEUE, queue("shared")),
        (Item("q", None, queue("fresh")), changed(QUEUE, None), None),
        (Item("q", None, queue("one")), Item("q", None, queue("two")), queue("one")),
        (changed(KEY, key(Right)), changed(KEY, key(SEND)), key(SEND)),
        (changed(KEY, key(SEND)), changed(KEY, key(LISTEN)), None),
        (changed(KEY, key(secrets=("a", "p"))), changed(KEY, None), None),
        (
            changed(KEY, key(secrets=("a", "p"))),
            changed(KEY, key(secrets=("b", "p"))),
            key(secrets=("a", "p")),
        ),
        (
            changed(KEY, key(secrets=("a", "p"))),
            changed(KEY, key(secrets=("b", "c"))),
            key(secrets=("a", "b")),
        ),
        (
            changed(KEY, key(secrets=("a", "p"))),
            changed(changed(KEY, None), key(SEND, ("b", "c"))),
            key(SEND, ("b", "c")),
        ),
    ],
)
def test_who_wins(first, second, result):
    assert merged(first, second).value == result


def test_a_side_that_is_older_than_all_that_is_remembered_still_loses():
    later = QUEUE
    for number in range(3 * EDITS_MAX):
        later = changed(later, queue(number))
        assert merged(QUEUE, later).value == queue(number)
    assert len(later.history.edits) == EDITS_MAX


def test_only_a_deletion_that_wins_replaces_an_entity():
    again, edited = changed(changed(QUEUE, None), queue("again")), changed(QUEUE, queue("edited"))
    assert was_replaced(QUEUE.history, merged(QUEUE, again).history)
    assert was_replaced(edited.history, merged(again, edited).history)
    for side in (edited, again):
        assert not was_replaced(side.history, merged(edited, again).history)


def next_key(dice, old):
    fresh = next(IDS), next(IDS)
    if old is None:
        return key(dice.choice([SEND, SEND | LISTEN]), fresh)
    return dice.choice(
        [
            None,
            structs.replace(old, secrets=fresh),
            structs.replace(old, secrets=(fresh[0], old.secrets[0])),
            structs.replace(old, rights=dice.choice([SEND, LISTEN, frozenset(Right)])),
        ]
    )


@pytest.mark.parametrize("start", [QUEUE, KEY], ids=["entity", "key"])
def test_a_chain_converges_and_nothing_that_was_superseded_returns(start):
    for seed in range(300):
        dice = random.Random(seed)
        sides, past = [start] * 3, [[start], [start], [start]]
        revoked, superseded = {}, {}  # by the id of an edit
        for _ in range(dice.randrange(25)):
            at, what = dice.randrange(3), dice.random()
            old = sides[at]
            if what < 0.45:
                value = next_key(dice, old.value) if start is KEY else queue(next(IDS))
                sides[at] = new = changed(old, None if old.value and what < 0.05 else value)
                before, after = (getattr(each.value, "secrets", ()) for each in (old, new))
                revoked[new.head], superseded[new.head] = {*before} - {*after}, old.value
            elif what < 0.6:
                sides[at] = dice.choice([*past[at], Item(start.name)])
            elif at < 2:
                result = merged(sides[at], sides[at + 1])
                for side in dice.choice([[at], [at + 1], [at, at + 1]]):  # a write may be lost
                    sides[side] = result
            past[at].append(sides[at])

        surviving = {edit.id for side in sides if side.history for edit in side.history.edits}
        for at in (0, 1, 0):
            sides[at] = sides[at + 1] = merged(sides[at], sides[at + 1])
        assert sides[0] == sides[1] == sides[2], seed
        value = sides[0].value
        for edit in surviving & revoked.keys():
            assert not revoked[edit] & {*getattr(value, "secrets", ())}, seed
            assert start is KEY or value is None or value != superseded[edit], seed
