from uuid import UUID

import pytest

from tests.rules.support import (
    GUID,
    HOUR_MS,
    NOW_MS,
    ONE_AND_A_HALF,
    act,
    facts,
    moment_with_offset,
    span,
    truth,
    uri,
)
from trunkline.amqp.types import Char, Decimal128, Float, Int, Timestamp, UByte, ULong
from trunkline.rules.actions import ActionChanges
from trunkline.servicebus.dotnet_values import decode_decimal

NAMED = {"RuleName": "r"}


def typed(properties):
    return {name: (type(value), value) for name, value in properties.items()}


@pytest.mark.parametrize(
    ("action", "before", "changed", "removed"),
    [
        ("SET a = 1; SET b = a + 1;", {}, {"a": 1, "b": 2}, []),
        (
            "set a = 'x' set user.b = 1.5, SET [c d] = TRUE",
            {},
            {"a": "x", "b": 1.5, "c d": True},
            [],
        ),
        ("SET a = n; SET b = n * 2", {"n": Int(3)}, {"a": Int(3), "b": 6}, []),
        ("SET a = NULL; SET b = absent", {"a": 1}, {"a": None, "b": None}, []),
        ("SET a = 'x'", {"a": None}, {"a": "x"}, []),
        ("SET COLOR = 'blue'", {"Color": "red"}, {"Color": "blue"}, []),
        ("SET New = 1; SET NEW = new + 1", {}, {"New": 2}, []),
        ("SET Label = 'x'", {}, {"Label": "x"}, []),
        ("SET a = sys.State", {}, {"a": "Active"}, []),
        ("SET a = RuleName; SET rulename = 'mine'", {}, {"a": "r", "RuleName": "mine"}, []),
        ("SET a = RuleName", {"rulename": 5}, {"a": "r"}, ["rulename"]),
        ("REMOVE absent", {}, {}, []),
        ("REMOVE A; SET b = a", {"a": 1}, {"b": None}, ["a"]),
        ("REMOVE twin", {"Twin": 1, "twin": 2}, {}, ["Twin", "twin"]),
        ("SET a = 1; REMOVE a", {}, {}, []),
        ("REMOVE a; SET a = 'x'", {"a": 1}, {"a": "x"}, []),
        ("REMOVE a; SET A = 'x'", {"a": 1}, {"A": "x"}, ["a"]),
        ("SET a = 1;" * 32, {}, {"a": 1}, []),
    ],
)
def test_user_properties(action, before, changed, removed):
    seen = facts(dict(before))
    match = act(action, seen)
    assert match.failure is None
    assert typed(match.changes.application) == typed(NAMED | changed)
    assert match.changes.removed == removed
    assert seen.message.application_properties == before


@pytest.mark.parametrize(
    ("present", "source", "result"),
    [
        (Int(0), "1.5", Int(2)),
        (Int(0), "2.5", Int(2)),
        (Int(0), "' -12 '", Int(-12)),
        (Int(0), "TRUE", Int(1)),
        (0.5, "2", 2.0),
        (0.5, "'1e3'", 1000.0),
        (Float(0), "0.1", Float(0.10000000149011612)),
        ("", "5", "5"),
        ("", "2.0", "2"),
        (True, "'false'", False),
        (False, "2", True),
        (Char("a"), "'b'", Char("b")),
        (UUID(int=0), f"'{GUID}'", GUID),
        (Timestamp(0), "'2023-11-14T23:13:20+01:00'", Timestamp(NOW_MS)),
        (Timestamp(0), "'11/14/2023 22:13:20'", Timestamp(NOW_MS)),
        (moment_with_offset(0), "sys.EnqueuedTimeUtc", moment_with_offset(NOW_MS)),
        (span(0), "'-1.02:03:04.5'", span(-93_784_500)),
        (uri("a:b"), "'c:d'", uri("c:d")),
    ],
)
def test_existing_property_keeps_its_type(present, source, result):
    match = act(f"SET x = {source}", facts({"x": present}))
    assert typed(match.changes.application)["x"] == (type(result), result)


def test_decimal_property_stays_a_decimal():
    changed = act("SET x = x * 3; SET y = '' + x", facts({"x": ONE_AND_A_HALF})).changes.application
    assert changed["y"] == "4.5"
    assert truth("x * 2 = 9", facts(changed))


def test_newid_and_parameters_keep_their_types():
    changed = act("SET a = newid(); SET b = @p", facts(), {"@p": Int(5)}).changes.application
    assert (type(changed["a"]), type(changed["b"])) == (UUID, Int)


@pytest.mark.parametrize(
    ("action", "text"),
    [
        ("SET x = 1; SET x = 'a'", "Input string was not in a correct format."),
        ("SET int = '1.5'", "Input string was not in a correct format."),
        ("SET int = 2147483648", "Value was either too large or too small for an Int32."),
        ("SET int = 1.0 / 0", "Value was either too large or too small for an Int32."),
        ("SET byte = -1", "too large or too small"),
        ("SET flag = 'yes'", "String was not recognized as a valid Boolean."),
        ("SET int = newid()", "Invalid cast from 'System.Guid' to 'System.Int32'."),
        ("SET sys.TimeToLive = 120", "Invalid cast from 'System.Int64' to 'System.TimeSpan'."),
        ("SET sys.TimeToLive = '24:00:00'", "not recognized as a valid TimeSpan"),
        ("SET sys.TimeToLive = '0:60'", "not recognized as a valid TimeSpan"),
        ("SET sys.TimeToLive = '99999999'", "too large or too small"),
        ("SET sys.TimeToLive = '0:0:0'", "must be a positive TimeSpan"),
        ("SET sys.ScheduledEnqueueTimeUtc = 'soon'", "not recognized as a valid DateTime"),
        (f"SET sys.SessionId = '{'s' * 129}'", "cannot exceed 128 characters"),
        ("SET sys.ContentType = 'é'", "only ASCII"),
        ("REMOVE sys.Label", "A system property cannot be removed."),
        ("REMOVE sys.Nope", "The system property specified was 'Nope'."),
        ("SET a = 'xx';" + "SET a = a + a + a;" * 30, "cannot grow past 32768 characters"),
        ("SET a = big; SET b = big; SET sys.Label = big", "cannot set over 65536 characters"),
    ],
)
def test_failing_action(action, text):
    user = {"int": Int(0), "byte": UByte(0), "flag": True, "big": "x" * 30_000}
    reason, description = act(action, facts(user)).failure
    assert reason == "RuleActionException"
    assert text in description


def test_failed_copy_keeps_the_changes_of_earlier_statements():
    match = act("SET a = 1; SET sys.Label = 'x'; SET b = 1 / 0; SET c = 1", facts())
    assert match.failure == ("RuleActionException", "Attempted to divide by zero.")
    assert match.changes == ActionChanges(
        {"subject": "x"}, NAMED | {"a": 1, "DeadLetterSource": "FilteringEngine"}
    )


@pytest.mark.parametrize(
    ("name", "field", "overwrites"),
    [
        ("To", "to", False),
        ("ReplyTo", "reply_to", False),
        ("CorrelationId", "correlation_id", False),
        ("ReplyToSessionId", "reply_to_group_id", False),
        ("MessageId", "message_id", False),
        ("SessionId", "group_id", False),
        ("Label", "subject", True),
        ("ContentType", "content_type", True),
    ],
)
def test_only_some_fields_that_the_sender_set_are_overwritten(name, field, overwrites):
    action = f"SET sys.{name} = 4; SET sys.{name} = 5; SET sys.{name} = NULL; SET seen = sys.{name}"
    assert act(action, facts()).changes.properties == {field: "5"}
    changes = act(action, facts(**{field: "sent"})).changes
    assert changes.properties == ({field: "5"} if overwrites else {})
    assert changes.application["seen"] == "5"


@pytest.mark.parametrize(
    ("text", "ttl_ms"),
    [
        ("0:2:0", 120_000),
        ("02:00:00", 2 * HOUR_MS),
        ("1:30", 90 * 60_000),
        ("3", 72 * HOUR_MS),
        ("1.0:0:1.25", 24 * HOUR_MS + 1250),
        ("0:0:0.0000001", 1),
    ],
)
def test_time_to_live(text, ttl_ms):
    assert act(f"set sys.TimeToLive = '{text}'", facts(ttl=5)).changes.ttl_ms == ttl_ms


def test_partition_key_and_schedule():
    seen = facts(annotations={"x-opt-partition-key": "old"})
    action = (
        "SET sys.PartitionKey = 'new'; SET sys.ScheduledEnqueueTimeUtc = sys.EnqueuedTimeUtc + @t"
    )
    assert act(action, seen, {"@t": span(5)}).changes == ActionChanges(
        application=NAMED, partition_key="new", scheduled_ms=NOW_MS + 5
    )


def test_partition_key_follows_the_session_id():
    assert act("SET sys.SessionId = 's'", facts()).changes.partition_key == "s"


def test_a_scheduled_time_past_every_timestamp_is_the_last_moment():
    seen = facts(annotations={"x-opt-scheduled-enqueue-time": ULong(2**64 - 1)})
    changes = act("SET a = sys.ScheduledEnqueueTimeUtc", seen).changes
    assert changes.application["a"] == Timestamp(253_402_300_799_999)


@pytest.mark.parametrize("exponent", [3100, 6111])
def test_a_decimal_zero_stays_zero_whatever_its_exponent(exponent):
    zero = Decimal128(((exponent + 6176) << 113).to_bytes(16))
    product = act("SET b = a * a", facts({"a": zero})).changes.application["b"]
    assert decode_decimal(product).as_tuple()[:2] == (0, (0,))


def test_only_a_property_whose_name_is_text_is_removed():
    assert act("REMOVE [5]", facts({"5": 1, 5: 2})).changes.removed == ["5"]
