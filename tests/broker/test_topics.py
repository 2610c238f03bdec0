import pytest

from tests.broker.bus import decoded, message, reasons, texts
from tests.broker.conftest import refused
from trunkline.amqp.types import Array
from trunkline.model.commands import Verdict
from trunkline.servicebus.errors import Fault
from trunkline.servicebus.extensions import ORIGIN, SKIP_SUBSCRIPTIONS
from trunkline.servicebus.rule_descriptions import BooleanFilter, Rule, SqlAction, SqlFilter


def action(text):
    return Rule("r", BooleanFilter(True), SqlAction(text))


async def test_copies_share_one_body_which_goes_with_the_last(bus):
    await bus.topic("t")
    a, b = await bus.subscription("t", "a"), await bus.subscription("t", "b")
    await bus.send("t", "m")
    assert (bus.rows("packs"), bus.rows("copies")) == (1, 2)
    await bus.settle(a, await bus.take(a), Verdict.ABANDON, mine="a")
    await bus.settle(a, await bus.take(a))
    await bus.restart()
    taken = await bus.take(b)
    assert (texts(taken), decoded(taken[0]).application_properties) == (["m"], {})
    await bus.settle(b, taken)
    assert bus.rows("packs") == 0
    assert (await bus.counts("t")).size_bytes == 0


async def test_a_topic_is_as_full_as_its_subscriptions(bus):
    await bus.topic("t", max_size_mb=1)
    await bus.subscription("t", "a")
    b = await bus.subscription("t", "b")
    await bus.send("t", "x" * 250_000, "x" * 250_000)
    with refused(Fault.QUOTA):
        await bus.send("t", "x" * 250_000)
    await bus.admin.delete(b)
    await bus.send("t", "x" * 250_000)


async def test_a_failing_rule_dead_letters_or_drops_its_own_copy_only(bus):
    await bus.topic("t")
    failing = Rule("r", SqlFilter("1 / n = 1"))
    dead = await bus.subscription("t", "dead", failing)
    dropped = await bus.subscription("t", "dropped", failing, dead_letter_on_filter_error=False)
    sessions = await bus.subscription("t", "sessions", requires_session=True)
    plain = await bus.subscription("t", "plain")
    await bus.send("t", message("m", user={"n": 0}))
    assert reasons(await bus.peek(f"{dead}/$DeadLetterQueue")) == ["FilterException"]
    assert reasons(await bus.peek(f"{sessions}/$DeadLetterQueue")) == ["Session ID is null"]
    assert (await bus.counts(dropped)).total == 0
    assert texts(await bus.take(plain)) == ["m"]


async def test_the_least_time_to_live_holds(bus):
    await bus.topic("t", default_ttl_ms=300_000)
    paths = [
        await bus.subscription("t", "topic"),
        await bus.subscription("t", "own", default_ttl_ms=200_000),
        await bus.subscription("t", "action", action("SET sys.TimeToLive = '0:2:0'")),
    ]
    await bus.send("t", message(ttl_ms=400_000))
    ttls = [decoded((await bus.take(path))[0]).header.ttl for path in paths]
    assert ttls == [300_000, 200_000, 120_000]


async def test_a_copy_whose_action_gives_it_a_session_reaches_that_sessions_partition(bus):
    await bus.topic("t", enable_partitioning=True, default_ttl_ms=300_000)
    path = await bus.subscription(
        "t", "s", action("SET sys.SessionId = who"), requires_session=True
    )
    await bus.send("t", *[message(n, user={"who": "ann"}) for n in range(20)])
    await bus.until(path, active=20, transfer=0)
    taken = await bus.take(path, lock=await bus.lock(path, "ann"))
    assert sorted(map(int, texts(taken))) == list(range(20))
    assert {decoded(each).header.ttl for each in taken} == {300_000}


@pytest.mark.parametrize("field", ["PartitionKey", "SessionId"])
async def test_a_key_that_an_action_sets_leads_back_to_the_copys_partition(bus, field):
    await bus.topic("t", enable_partitioning=True)
    plain = await bus.subscription("t", "plain")
    path = await bus.subscription("t", "s", action(f"SET sys.{field} = 'ann'"))
    await bus.send("t", message(0, group_id="ann"))
    [direct] = await bus.take(plain)
    for number in range(1, 6):
        await bus.send("t", message(number))
    await bus.until(path, active=6, transfer=0)
    facts = [decoded(each).annotations for each in [direct, *await bus.take(path)]]
    assert len(facts) == 7
    homes = {(each["x-opt-partition-key"], each["x-opt-sequence-number"] >> 48) for each in facts}
    assert len(homes) == 1


async def test_an_origin_is_taken_once_and_hidden_from_receivers(bus):
    await bus.topic("t", enable_partitioning=True)
    seen, skipped = await bus.subscription("t", "seen"), await bus.subscription("t", "Skipped")
    for _ in range(3):
        await bus.send("t", message("m", marks={ORIGIN: "eu/1", SKIP_SUBSCRIPTIONS: ["skipped"]}))
        await bus.restart()
    [copy] = await bus.take(seen)
    assert not [key for key in decoded(copy).annotations if "trunkline" in key]
    assert await bus.take(skipped) == []


async def test_no_edit_makes_a_message_that_cannot_be_read_again(bus):
    nulls = Array(type(None), [None] * 200)  # two of these are past the decoder's limit
    await bus.topic("t")
    copying = await bus.subscription("t", "copying", action("SET b = a; SET c = a"))
    plain = await bus.subscription("t", "plain")
    await bus.send("t", message("m", user={"a": nulls}))
    assert reasons(await bus.peek(f"{copying}/$DeadLetterQueue")) == ["RuleActionException"]
    taken = await bus.take(plain)
    with refused(Fault.ARGUMENT):
        await bus.settle(plain, taken, Verdict.ABANDON, b=nulls, c=nulls)
    await bus.settle(plain, taken, Verdict.ABANDON, b=1)
    assert texts(await bus.take(plain)) == ["m"]


async def test_an_action_sets_a_time_to_live_whatever_the_creation_time(bus):
    await bus.queue("q")
    await bus.topic("t")
    await bus.subscription("t", "s", action("SET sys.TimeToLive = '0:2:0'"), forward_to="q")
    await bus.send("t", message("m", creation_time=2**63 - 1))
    await bus.until("q", active=1)
    assert [decoded(each).header.ttl for each in await bus.take("q")] == [120_000]
