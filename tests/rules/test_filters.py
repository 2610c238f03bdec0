import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.rules.support import (
    GUID,
    HOUR_MS,
    NOW_MS,
    ONE_AND_A_HALF,
    facts,
    moment_with_offset,
    span,
    truth,
    uri,
)
from trunkline.amqp import types as amqp
from trunkline.rules.errors import EvaluationError
from trunkline.rules.facts import Facts

MESSAGE = facts(
    {
        "color": "red",
        "symbol": amqp.Symbol("red"),
        "digits": "27",
        "nothing": None,
        "yes": True,
        "sbyte": amqp.Byte(7),
        "byte": amqp.UByte(7),
        "short": amqp.Short(7),
        "ushort": amqp.UShort(7),
        "int": amqp.Int(7),
        "uint": amqp.UInt(7),
        "long": 7,
        "ulong": amqp.ULong(7),
        "big_int": amqp.Int(2**31 - 1),
        "float": amqp.Float(0.10000000149011612),
        "double": 1.5,
        "decimal": ONE_AND_A_HALF,
        "char": amqp.Char("x"),
        "guid": GUID,
        "date": amqp.Timestamp(NOW_MS + HOUR_MS),
        "offset": moment_with_offset(NOW_MS + HOUR_MS),
        "hour": span(HOUR_MS),
        "link": uri("http://a/"),
        "lines": "a\nb",
        "share": "50%",
        "which": "COLOR",
        "pattern": "r%",
        "long_text": "x" * 20_000,
        "a.b": 1,
        "a]b": 2,
        'a"b': 3,
        "in": 4,
        "": 5,
        "sys": 6,
        "user": 7,
        "größe": 8,
        "_x1": 9,
        "\u0131n": 10,
        "p": 11,
        "Twin": 1,
        "twin": 2,
    },
    ttl=HOUR_MS,
    annotations={"x-opt-via-partition-key": "via", "x-opt-deadletter-source": "q"},
    message_id="m",
    correlation_id=GUID,
    subject="L",
    reply_to="back",
    group_id="s",
    reply_to_group_id="rs",
    content_type=amqp.Symbol("text/plain"),
)


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


TRUE = lines(f"""
    1=1
    1 = 1 OR 1 = 0 AND 1 = 0
    NOT 1 = 0 AND NOT NOT 1 = 1
    2 + 3 * 4 = 14 AND (2 + 3) * 4 = 20 AND 10 - 3 - 2 = 5 AND 24 / 4 / 2 = 3
    ((long + 1)) = 8 AND ((long = 7))
    1 < 2 AND 2 <= 2 AND 3 > 2 AND 3 >= 3 AND 1 <> 2 AND 1 != 2
    1--1 = 2 AND +1 = 1 AND -int = -7 AND -uint = -7 AND -double = -1.5
    101.5E5 = 10150000 AND 0.5E-2 = 0.005 AND 1e2 = 100
    9223372036854775807 > 0
    'it''s' = 'it' + '''s'
    [a.b] = 1 AND [a]]b] = 2 AND "a""b" = 3 AND [in] = 4 AND [] = 5 AND user."a.b" = 1
    sys = 6 AND user = 7 AND GRÖßE = 8 AND _x1 = 9 AND \u0131n = 10 AND p = 11
    COLOR = 'red' and USER.Color iN ('red') AnD SYS.LABEL like 'L' and yes = tRuE
    Twin = 1 AND twin = 2 AND TWIN = 1
    property('color') = 'red' AND P(which) = 'red' AND PROPERTY('co' + 'lor') = 'red'
    newid() <> NEWID()
    symbol = color
    absent IS NULL AND nothing IS NULL AND sys.To IS NULL AND color IS NOT NULL
    absent IS NULL OR absent <> 1
    EXISTS(nothing) AND EXISTS(sys.To) AND NOT EXISTS(absent) AND NOT EXISTS(Label)
    nothing <> 'a' AND nothing <> 1 AND sys.To <> 'a' AND color <> NULL
    nothing = NULL AND NULL = NULL AND sys.To = NULL
    nothing NOT IN ('a') AND nothing NOT LIKE 'a%' AND color NOT IN (NULL)
    absent = 1 OR 1 = 1
    1 = 1 OR color > 1
    color IN ('red', 1)
    color IN (absent, NULL, 'red')
    int IN (1, 3 + 4) AND int IN (long)
    sbyte = 7 AND byte = 7 AND short = 7 AND ushort = 7 AND int = 7 AND uint = 7 AND long = 7.0
    ulong = uint AND ulong = 7.0 AND ulong + byte > uint
    float <> 0.1 AND float > 0.1 AND float < 1
    decimal > 1 AND decimal + decimal = 3 AND decimal * 4 / 3 = 2 AND -decimal < 0
    char = 120 AND char = char
    'red' + 1 = 'red1' AND 1 + 'red' = '1red' AND '' + yes + double + char = 'True1.5x'
    yes = TRUE AND yes <> FALSE
    guid = '{GUID}' AND '{GUID.hex.upper()}' = guid AND guid = '{{{GUID}}}'
    guid <> '00000000-0000-0000-0000-000000000000'
    date - sys.EnqueuedTimeUtc = hour AND sys.EnqueuedTimeUtc + hour = date AND date = offset
    hour + hour > hour AND -hour < hour AND offset - hour < date AND link = link
    7 / 2 = 3 AND -7 / 2 = -3 AND 7 / -2 = -3 AND -7 % 2 = -1 AND 7 % -2 = 1
    7.0 / 2 = 3.5 AND -3.5 % 2 = -1.5
    1.0 / 0 > 1e308 AND -1 / 0.0 < -1e308 AND 0.0 / 0 <> 0.0 / 0 AND 1.0 % 0 <> 0
    big_int + 1 = 2147483648
    color LIKE 'r%' AND color LIKE 'r_d' AND color LIKE '%' AND color LIKE '%e%' AND '' LIKE '%'
    color LIKE pattern
    '[a].' LIKE '[a].'
    share LIKE '50!%' ESCAPE '!' AND share LIKE '50!%' ESCAPE '!x' AND '50x' LIKE '50%' ESCAPE ''
    color LIKE 'red!' ESCAPE '!' AND 'a!' LIKE 'a!!' ESCAPE '!'
    yes LIKE 'True' AND double LIKE '1.5' AND int LIKE '7' AND guid LIKE '0f8fad5b-%'
    float LIKE '0.1' AND 2.0 LIKE '2' AND 1e20 LIKE '1E+20' AND decimal LIKE '1.5'
    hour LIKE '01:00:00' AND link LIKE 'http://a/' AND date LIKE '11/14/2023 23:13:20'
    sys.MessageId = 'm' AND sys.CorrelationId = '{GUID}' AND sys.ReplyTo = 'back'
    sys.SessionId = 's' AND sys.ReplyToSessionId = 'rs' AND sys.ContentType = 'text/plain'
    sys.PartitionKey = 's' AND sys.ViaPartitionKey = 'via' AND sys.DeadLetterSource = 'q'
    sys.SequenceNumber = 7 AND sys.EnqueuedSequenceNumber = 7 AND sys.Size = 100
    sys.DeliveryCount = 1 AND sys.ForcePersistence = FALSE AND sys.State LIKE 'Active'
    sys.TimeToLive = hour AND sys.ExpiresAtUtc = date
    sys.ScheduledEnqueueTimeUtc LIKE '01/01/0001 00:00:00'
    sys.LockToken IS NOT NULL AND sys.LockedUntilUtc IS NOT NULL
""")
TRUE += ["lines = 'a\nb'", "lines\tLIKE\r\n'%\n%'"]

FALSE = lines("""
    1=0
    (1 = 1 OR 1 = 0) AND 1 = 0
    color = 'RED'
    color = 'red '
    color = NULL
    nothing = 'a'
    nothing IN ('a')
    nothing LIKE '%'
    sys.To LIKE '%'
    sys.ScheduledEnqueueTimeUtc IS NULL
    EXISTS(absent)
    absent = 1 AND 1 = 0
    1 = 0 AND color > 1
    color IN ('blue', NULL)
    color NOT IN ('red')
    color LIKE 'R%'
    color LIKE 'r.d'
    color LIKE '[r]ed'
    color LIKE 're'
    color LIKE 'red_'
    color LIKE 're%ed'
    lines LIKE 'a%'
    '50x' LIKE '50!%' ESCAPE '!'
    'axb' LIKE 'a!_b' ESCAPE '!'
""")

UNKNOWN = lines("""
    absent = 'a'
    absent <> 1
    NOT (absent = 1)
    absent = NULL
    absent = absent
    absent IN ('a')
    absent NOT IN ('a')
    absent LIKE 'a%'
    absent NOT LIKE 'a%'
    color LIKE absent
    color IN ('blue', absent)
    absent < 1
    absent > 'a'
    absent + 1 = 1
    -absent = 1
    nothing < 1
    nothing + 1 = 1
    absent = 1 AND 1 = 1
    absent = 1 OR 1 = 0
    Label = 'L'
    property('sys.Label') = 'L'
    property(absent) = 1
""")


def mismatch(symbol, left, right):
    return f"Operator '{symbol}' cannot be applied to operands of type '{left}' and '{right}'"


OVERFLOW = "Arithmetic operation resulted in an overflow."
ERRORS = {
    "digits = 27": mismatch("==", "string", "long"),
    "int <> '7'": mismatch("!=", "int", "string"),
    "yes = 'true'": mismatch("==", "bool", "string"),
    "yes = 1": mismatch("==", "bool", "long"),
    "yes > FALSE": mismatch(">", "bool", "bool"),
    "color < 'z'": mismatch("<", "string", "string"),
    "color - 'd' = 're'": mismatch("-", "string", "string"),
    "ulong = 7": mismatch("==", "ulong", "long"),
    "decimal = 1.5": mismatch("==", "decimal", "double"),
    "char = 'x'": mismatch("==", "char", "string"),
    "guid > 'a'": mismatch(">", "System.Guid", "string"),
    "date > '2020-01-01'": mismatch(">", "System.DateTime", "string"),
    "offset = '2020-01-01'": mismatch("==", "System.DateTimeOffset", "string"),
    "date + date = date": mismatch("+", "System.DateTime", "System.DateTime"),
    "sys.TimeToLive = '01:00:00'": mismatch("==", "System.TimeSpan", "string"),
    "link = 'http://a/'": mismatch("==", "System.Uri", "string"),
    "sys.State = 0": mismatch("==", "Microsoft.ServiceBus.Messaging.MessageState", "long"),
    "color > 1 OR 1 = 1": mismatch(">", "string", "long"),
    "color IN (1, 'red')": mismatch("==", "string", "long"),
    "-color = 1": "Operator '-' cannot be applied to operand of type 'string'",
    "-ulong = 1": "Operator '-' cannot be applied to operand of type 'ulong'",
    "guid = 'nonsense'": "Guid should contain 32 digits with 4 dashes",
    "1 / 0 = 1": "Attempted to divide by zero.",
    "int % 0 = 1": "Attempted to divide by zero.",
    "decimal / 0 = 1": "Attempted to divide by zero.",
    "9223372036854775807 + 1 > 0": OVERFLOW,
    "(-9223372036854775807 - 1) / -1 > 0": OVERFLOW,
    "big_int + int > 0": OVERFLOW,
    "color LIKE int": "'LIKE' takes a string, not a 'int'.",
    "color LIKE long_text": "A LIKE pattern cannot exceed 1024 characters.",
    "long_text + long_text = ''": "A string cannot grow past 32768 characters.",
}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [(e, True) for e in TRUE] + [(e, False) for e in FALSE] + [(e, None) for e in UNKNOWN],
)
def test_truth(expression, expected):
    assert truth(expression, MESSAGE) is expected


@pytest.mark.parametrize(("expression", "text"), ERRORS.items())
def test_error_at_run_time(expression, text):
    with pytest.raises(EvaluationError, match=re.escape(text)):
        truth(expression, MESSAGE)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("color = @P", "red"),
        ("color = @p", "' OR 1=0 OR color <> '"),
        ("color LIKE @p", "r%"),
        ("long IN (1, @p)", amqp.Int(7)),
        ("sys.EnqueuedTimeUtc < @p", amqp.Timestamp(NOW_MS + 1)),
        ("sys.TimeToLive = @p", span(HOUR_MS)),
        ("sys.TimeToLive = @p", timedelta(hours=1)),
        ("sys.EnqueuedTimeUtc = @p", datetime(2023, 11, 14, 22, 13, 20)),
        ("sys.EnqueuedTimeUtc = @p", datetime.fromtimestamp(NOW_MS / 1000, UTC)),
        ("decimal = @p", Decimal("1.50")),
    ],
)
def test_parameter_is_a_value_and_never_text_of_the_rule(expression, value):
    assert truth(expression, MESSAGE, {"@p": value}) is ("OR" not in str(value))


def test_parameters_that_python_finds_equal_keep_their_own_types():
    for value, text in [(1, "0"), (1.0, "0.5"), (amqp.Int(1), "0")]:
        assert truth("'' + @p / 2 = @text", MESSAGE, {"@p": value, "@text": text})
    with pytest.raises(EvaluationError):
        truth("'' + @p / 2 = @text", MESSAGE, {"@p": True, "@text": "0"})


def test_message_without_sections_has_null_strings_and_never_expires():
    expression = "sys.Label IS NULL AND sys.TimeToLive > @t AND sys.ExpiresAtUtc LIKE '12/31/9999%'"
    assert truth(expression, facts(), {"@t": span(10**6 * HOUR_MS)})


def test_search_sees_what_the_broker_knows():
    seen = Facts(facts().message, 9, NOW_MS, 1, 3, state=1, expires_ms=5)
    expression = "sys.DeliveryCount = 3 AND sys.State LIKE 'Deferred' AND sys.ExpiresAtUtc = @t"
    assert truth(f"{expression} AND sys.LockToken = '{'0' * 32}'", seen, {"@t": amqp.Timestamp(5)})
