"""Each side keeps what was completed on it, and a replay is a new message to both."""

from tests.broker.mirroring.conftest import Link
from tests.broker.test_keeping import KEEPS, kept, replay, until_kept
from trunkline.model.commands import Verdict


async def test_a_replay_on_one_side_reaches_the_other_and_is_finished_on_both(eu, us, queues):
    link = await queues(requires_duplicate_detection=True, **KEEPS)
    await eu.send("q", "a", "b")
    await link.sync()
    await us.finish("q", 1)
    await link.sync()
    (b,) = await us.finish("q", 1, Verdict.DEFER)
    await link.sync()
    await eu.at("q").take_deferred([b.sequence], True, None)  # under the other side's number
    await link.sync()
    assert (await kept(eu), await kept(us)) == (["b"], ["a"])
    assert await eu.holds("q") == await us.holds("q") == []

    for side in eu, us:
        assert (await replay(side)).matched == 1
    await link.sync()
    assert sorted(await eu.holds("q")) == sorted(await us.holds("q")) == ["a", "b"]
    await eu.finish("q")
    await link.sync()
    assert await us.holds("q") == []
    await eu.advance(3601)
    await until_kept(eu, 0)


async def test_a_replay_on_each_side_in_turn_sends_a_subscriptions_message_once(eu, us):
    for side in eu, us:
        await side.topic("t")
        one, other = [await side.subscription("t", name, **KEEPS) for name in ("one", "other")]
    link = await Link(eu, us, "t").pair()
    await link.sync()
    await eu.send("t", "a")
    for path in one, other:
        await eu.finish(path)
    await link.sync()
    assert (await replay(eu, one)).matched == 1
    await link.sync()
    assert (await us.holds(one), await us.holds(other)) == (["a"], [])
    await us.finish(one)
    assert (await replay(us, one)).matched == 0
    await eu.send("t", "b")
    await link.sync()
    assert await eu.holds(one) == await us.holds(one) == ["b"]
