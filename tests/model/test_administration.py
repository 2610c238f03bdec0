from collections import Counter
from dataclasses import replace

import pytest

from trunkline.servicebus.entities import AuthorizationRule, EntityDescription, Kind, Right, Status
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.rule_descriptions import (
    BooleanFilter,
    CorrelationFilter,
    Rule,
    SqlFilter,
)

QUEUE, TOPIC, SUBSCRIPTION, RELAY = map(EntityDescription, Kind)
SUB = "t/Subscriptions/s"
SIZE_RANGE = "value for 'MaxMessageSizeInKilobytes' must be between 1024 and 102400."
FIXED = "The value for the {} property of an existing Queue cannot be changed."


async def refused(call, fault=None, match=None):
    with pytest.raises(BusError, match=match) as refusal:
        await call
    assert refusal.value.fault is fault if fault else refusal.value.fault.status == 400


async def test_names(node):
    for name in [
        "a",
        "txt/.-_123",
        "company.messages~order",
        "subscriptions",
        "x/messages",
        "MassTransit/Fault--Shop/Order--",
        "Shop/Order__",
        "_bus_error",
        "n" * 260,
    ]:
        assert (await node.admin.create(name, QUEUE)).path == name
    for name in [
        *("", "n" * 261, "-a", "a.", "a/", "a b", "a\n", "é", "a%2Fb", "a//b", "a/../b", "$cbs"),
        *("a/$DeadLetterQueue", "a/Subscriptions/b", "a/subscriptions", "a/messages/head"),
    ]:
        await refused(node.admin.create(name, QUEUE))
    await refused(node.admin.create("A", TOPIC), Fault.ALREADY_EXISTS)
    await refused(node.admin.create("a/Subscriptions/s", SUBSCRIPTION), Fault.NOT_FOUND)
    await node.admin.create("t", TOPIC)
    for path in ["t/Subscriptions/" + "n" * 51, "t/Subscriptions/a/b", "t/Subscriptions/", "t/s"]:
        await refused(node.admin.create(path, SUBSCRIPTION))
    assert (await node.admin.create("T/subscriptions/s", SUBSCRIPTION)).path == SUB
    generic = await node.admin.create("t/Subscriptions/Fault--Order--", SUBSCRIPTION)
    await node.admin.add_rule(generic.path, Rule("Shop.Orders+Placed", SqlFilter("a = 1")))


@pytest.mark.parametrize(
    ("field", "element", "good", "bad"),
    [
        ("lock_duration_ms", "LockDuration", [5000, 300_000], [4999, 300_001]),
        ("max_delivery_count", "MaxDeliveryCount", [1, 2**31 - 1], [0, 2**31]),
        ("default_ttl_ms", "DefaultMessageTimeToLive", [1000, None], [999, -1]),
        ("duplicate_window_ms", "DuplicateDet", [20_000, 604_800_000], [19_999, 604_800_001]),
        ("auto_delete_on_idle_ms", "AutoDeleteOnIdle", [300_000, None], [299_999]),
        ("max_size_mb", "MaxSizeInMegabytes", [1, 10_000_000], [0, 2**31]),
        ("max_message_size_kb", SIZE_RANGE, [256, 1024, 102_400], [255, 1023, 102_401]),
        ("user_metadata", "UserMetadata", ["x" * 1024], ["x" * 1025]),
        ("retry_delay_ms", "RetryDelay", [1, None], [0]),
        ("retry_delay_max_ms", "MaxRetryDelay", [None], [1000]),
        ("requires_session", FIXED.format("RequiresSession"), [False], [True]),
        ("requires_duplicate_detection", FIXED.format("RequiresDup.*"), [False], [True]),
        ("enable_partitioning", "Partitioning cannot be changed for Queue. ", [False], [True]),
        ("kind", "cannot become", [Kind.QUEUE], [Kind.TOPIC]),
    ],
)
async def test_what_an_update_may_say(node, field, element, good, bad):
    await node.admin.create("q", QUEUE)
    for value in good:
        await node.admin.update("q", replace(QUEUE, **{field: value}))
    for value in bad:
        await refused(node.admin.update("q", replace(QUEUE, **{field: value})), match=element)
    assert getattr(node.catalogue.find("q").description, field) == good[-1]


async def test_fields_that_a_kind_does_not_have(node):
    await node.admin.create("t", TOPIC)
    key = AuthorizationRule("k", frozenset([Right.SEND]), "", "")
    await refused(node.admin.update("t", replace(TOPIC, forward_to="t")))
    await refused(node.admin.update("t", replace(TOPIC, status=Status.RECEIVE_DISABLED)))
    await refused(node.admin.create(SUB, replace(SUBSCRIPTION, authorization_rules=(key,))))


async def test_partitions_are_spread_evenly(open_node):
    node = await open_node(store_count=3)
    topic = await node.admin.create("t", replace(TOPIC, enable_partitioning=True))
    assert sorted(Counter(topic.stores).values()) == [5, 5, 6]
    assert (await node.admin.create(SUB, SUBSCRIPTION)).stores == topic.stores
    assert (await node.admin.create("relay", RELAY)).stores == ()
    for n in range(5):
        assert len((await node.admin.create(f"q{n}", QUEUE)).stores) == 1
    assert node.catalogue.partitions_per_store == [7, 7, 7]


async def test_a_namespaces_partition_count_overrides_the_entitys(open_node):
    node = await open_node(partition_count=2)
    queue = await node.admin.create("q", QUEUE)
    assert len(queue.stores) == 2
    assert queue.description.enable_partitioning
    assert (await node.admin.update("q", QUEUE)).stores == queue.stores


async def test_a_topic_goes_with_its_subscriptions_in_one_version(node, open_node):
    await node.admin.create("t", TOPIC)
    await node.admin.create(SUB, SUBSCRIPTION)
    before = node.catalogue.version
    await node.admin.delete("t")
    assert node.catalogue.version == before + 1
    again = await node.admin.create("t", TOPIC)
    assert list((await open_node()).catalogue.entities()) == [again]


async def test_a_delete_by_id_spares_a_successor(node):
    old = await node.admin.create("q", QUEUE)
    await node.admin.delete("q", old.id)
    new = await node.admin.create("q", QUEUE)
    await refused(node.admin.delete("q", old.id), Fault.NOT_FOUND)
    assert node.catalogue.find("q") == new


async def test_targets_must_exist_when_they_are_set(node):
    await node.admin.create("t", TOPIC)
    await node.admin.create(SUB, SUBSCRIPTION)
    await node.admin.create("relay", RELAY)
    for target in ["missing", SUB, "relay", "sb://host/", "t/$DeadLetterQueue"]:
        for field in ["forward_to", "forward_dead_letters_to"]:
            await refused(node.admin.create("q", replace(QUEUE, **{field: target})))
    forwarding = replace(QUEUE, forward_to="sb://host:5672/T")
    await node.admin.create("q", forwarding)
    await node.admin.delete("t")
    updated = await node.admin.update("q", replace(forwarding, max_delivery_count=3))
    assert updated.description.forward_to == "sb://host:5672/T"


async def test_rules(node):
    def names():
        return [rule.name for rule in node.catalogue.find(SUB).rules]

    await node.admin.create("t", TOPIC)
    await refused(node.admin.create(SUB, SUBSCRIPTION, Rule("bad", SqlFilter("a ="))), match="bad")
    await node.admin.create(SUB, SUBSCRIPTION)
    await node.admin.add_rule(SUB, Rule("Red", SqlFilter("color = 'red'")))
    assert names() == ["$Default", "Red"]
    never = BooleanFilter(False)
    await refused(node.admin.add_rule(SUB, Rule("red", never)), Fault.ALREADY_EXISTS)
    await refused(node.admin.add_rule(SUB, Rule("a/b", never)))
    await refused(node.admin.add_rule(SUB, Rule("empty", CorrelationFilter())))
    await refused(node.admin.add_rule("t", Rule("r", never)), Fault.NOT_FOUND)
    await refused(node.admin.update_rule(SUB, Rule("Red", SqlFilter("sys.Subject = 'a'"))))
    assert (await node.admin.update_rule(SUB, Rule("RED", never))).filter == never
    await node.admin.remove_rule(SUB, "$default")
    await refused(node.admin.remove_rule(SUB, "$default"), Fault.NOT_FOUND)
    assert names() == ["Red"]


async def test_an_entitys_secrets_are_made_once_and_then_kept(node):
    blank = AuthorizationRule("k", frozenset([Right.MANAGE]), "", "")
    description = replace(QUEUE, authorization_rules=(blank,))
    (made,) = (await node.admin.create("q", description)).description.authorization_rules
    assert (len(made.primary_key), len(made.secondary_key), made.rights) == (44, 44, set(Right))
    assert (await node.admin.update("q", description)).description.authorization_rules == (made,)
    for keys in [
        (blank, blank),
        (replace(blank, name="a;b"),),
        (replace(blank, rights=frozenset()),),
    ]:
        await refused(node.admin.update("q", replace(QUEUE, authorization_rules=keys)))


async def test_the_last_key_that_can_manage_stays(node):
    sender = await node.admin.add_key("sender", [Right.SEND])
    await refused(node.admin.add_key("Sender", [Right.SEND]), Fault.ALREADY_EXISTS)
    await refused(node.admin.remove_key("root"), Fault.NOT_ALLOWED)
    await refused(node.admin.put_key(replace(sender, name="root")), Fault.NOT_ALLOWED)
    await node.admin.add_key("operator", [Right.MANAGE])
    await node.admin.remove_key("root")
    assert [key.name for key in node.catalogue.keys] == ["sender", "operator"]


async def test_only_a_single_rule_can_cost_too_much(node):
    await node.admin.create("t", TOPIC)
    await node.admin.create(SUB, SUBSCRIPTION)
    searching = SqlFilter(" OR ".join(["p LIKE '%a_b%'"] * 5))
    for number in range(100):
        await node.admin.add_rule(SUB, Rule(f"r{number}", searching))
    costly = SqlFilter(" OR ".join(["a LIKE b"] * 20))
    await refused(node.admin.add_rule(SUB, Rule("costly", costly)), match="units of work")


async def test_a_slow_edit_is_made_again_if_the_catalogue_moves_beneath_it(node, open_node):
    other, attempts = await open_node(), []

    async def edits(draft):
        attempts.append(draft.create("slow", QUEUE).id)
        if len(attempts) == 1:
            await other.admin.create("quick", QUEUE)
            await node.administration.refresh()

    await node.admin.edit_slowly(edits)
    assert [(each.id, each.path) for each in node.catalogue.entities()] == [
        (1, "quick"),
        (2, "slow"),
    ]
