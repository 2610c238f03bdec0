"""SQL text, a null byte, and a message to run it on. The message's body is an `add-rule` request.

The text is tried as a filter and as an action. Its parameter @p is the message's property `p`.
"""

from tests.fuzz import broker_work
from tests.fuzz.amqp_values import any_value, mutate_values
from tests.fuzz.mutation import ODD_TEXTS, mutate_text
from tests.rules.support import GUID, ONE_AND_A_HALF, moment_with_offset, span, uri
from trunkline.amqp import types as amqp
from trunkline.amqp.decoder import decode
from trunkline.amqp.encoder import encode, encode_map
from trunkline.amqp.errors import DecodeError
from trunkline.amqp.message import Header, Message, Properties, read_value, value_body
from trunkline.model.admin.entity_checks import check_rule_name
from trunkline.model.catalogue import Entity
from trunkline.rules.facts import SYSTEM_PROPERTIES
from trunkline.rules.router import Router, validate
from trunkline.servicebus import atom
from trunkline.servicebus.entities import EntityDescription, Kind
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.rule_descriptions import BooleanFilter, Rule, SqlAction, SqlFilter
from trunkline.servicebus.rule_encoding import decode_add_rule, encode_rule_entry
from trunkline.storage.catalogue_encoding import decode_entity, encode_entity

_USER = ["a", "b", "c", "p", "A", "[b]", '"c"', "user.a", "absent"]
_SYSTEM = [f"sys.{name}" for name in SYSTEM_PROPERTIES]
_SETTABLE = "Label SessionId To PartitionKey ContentType TimeToLive ScheduledEnqueueTimeUtc"
_LITERALS = "0 1 2 9223372036854775807 0.0 1.5 1e308 1e999 TRUE NULL @p newid() 'a' '%_' '!'"
_SYNTAX = "AND OR NOT IN LIKE ESCAPE IS EXISTS SET REMOVE ( ) , ; . = <> <= + - * / % p( ' [ ]"
WORDS = [*_USER, *_SYSTEM, *(f" {word} " for word in f"{_LITERALS} {_SYNTAX}".split())]

_OPERANDS = [
    ("text", 5, 1.5, True),
    (ONE_AND_A_HALF, amqp.Int(-3), amqp.ULong(2**63), amqp.Float(0.1)),
    (amqp.Timestamp(0), span(1000), moment_with_offset(0), "2024-02-29T00:00:00Z"),
    (GUID, str(GUID), uri("sb://host/"), amqp.Char("x")),
    (b"bytes", None, amqp.UByte(255), "12"),
]
_TEXTS = [
    "a = 'text' AND (b + 1) * 2 >= c OR NOT EXISTS(d) AND sys.Label NOT LIKE 's!%_%' ESCAPE '!'",
    "a IN (b, c, @p) OR p('a') IS NOT NULL",
    "SET a = b; SET b = c - a, REMOVE c SET sys.Label = a + '' + @p; SET sys.TimeToLive = '1:00'",
]
_FILTERS = [
    {"sql-filter": {"expression": "a > 1"}, "sql-rule-action": {"expression": "SET b = a"}},
    {"correlation-filter": {"label": "s", "properties": {"a": amqp.UInt(5), "b": span(1000)}}},
]


def seeds():
    for operands in _OPERANDS:
        for text, described in zip(_TEXTS, [*_FILTERS, None], strict=True):
            message = Message(
                Header(ttl=1000),
                annotations={"x-opt-scheduled-enqueue-time": amqp.Timestamp(5)},
                properties=Properties("m", subject="s"),
                application_properties=dict(zip("abcp", operands, strict=True)),
                body=value_body({"rule-name": "r", "rule-description": described}),
            )
            yield text.encode() + b"\0" + message.encode()


def mutate(data, random):
    text, _, message = data.partition(b"\0")
    match random.randrange(6):
        case 0:
            text = _predicate(random, 2).encode()
        case 1:
            text = "; ".join(_statement(random) for _ in range(random.randint(1, 4))).encode()
        case 2:
            text = mutate_text(text, WORDS, random)
        case 3:
            pairs = [part for name in "abcp" for part in (encode(name), _operand(random))]
            message = Properties("m").encode() + b"\x00\x53\x74" + encode_map(pairs)
        case _:
            message = mutate_values(message, WORDS, random)
    return text + b"\0" + message


def check(data):
    raw_text, _, encoded = data.partition(b"\0")
    text = raw_text.decode(errors="replace")
    message = broker_work.accepted(encoded) or broker_work.accepted(b"")
    sent = Message.decode(message.data)
    parameters = {"@p": sent.application_properties.get("p")} if "@p" in text else {}
    check_rule(Rule("r", SqlFilter(text, parameters)), message)
    check_rule(Rule("r", BooleanFilter(True), SqlAction(text, parameters)), message)
    try:
        request = read_value(sent.body)
        rule = decode_add_rule(request if isinstance(request, dict) else {})
    except (DecodeError, BusError):
        return
    check_rule(rule, message)


def check_rule(rule, message):
    """A valid rule can be stored, listed over both protocols, and run."""
    try:
        check_rule_name(rule.name)
        validate(rule)
    except BusError as error:
        error.description.encode()
        return
    entity = Entity(2, "t/Subscriptions/s", EntityDescription(Kind.SUBSCRIPTION), (0,), 1, (rule,))
    row = encode_entity(entity)
    assert encode_entity(decode_entity(row)) == row
    decode(encode(encode_rule_entry(rule)))
    atom.parse_rule(atom.stored_rule_entry("https://host/r", "host", rule).encode())
    broker_work.route(Router({2: [rule]}), message)


def _operand(random):
    if random.random() < 0.4:
        return encode(random.choice(random.choice(_OPERANDS)))
    return any_value(WORDS, random, depth=2)


def _value(random, depth):
    match random.randrange(9 if depth else 5):
        case 0 | 1 | 2:
            return random.choice(_USER)
        case 3:
            return random.choice(random.choice([_SYSTEM, _LITERALS.split()]))
        case 4:
            return "'" + random.choice(ODD_TEXTS)[:200].replace("'", "''") + "'"
        case 5:
            return f"{random.choice(['-', '+', 'p'])}({_value(random, depth - 1)})"
    return f"({_value(random, depth - 1)} {random.choice('+-*/%')} {_value(random, depth - 1)})"


def _predicate(random, depth):
    left, right = _value(random, 2), _value(random, 1)
    match random.randrange(7 if depth else 5):
        case 0:
            return f"{left} LIKE {right}" + random.choice(["", f" ESCAPE {_value(random, 0)}"])
        case 1:
            return f"{left} NOT IN ({right}, {_value(random, 0)})"
        case 5 | 6:
            joint = random.choice(["AND", "OR", "OR NOT"])
            return f"({_predicate(random, depth - 1)} {joint} {_predicate(random, depth - 1)})"
    return f"{left} {random.choice(['=', '!=', '<', '>='])} {right}"


def _statement(random):
    name = random.choice([*_USER, *(f"sys.{name}" for name in _SETTABLE.split())])
    return f"REMOVE {name}" if random.random() < 0.1 else f"SET {name} = {_value(random, 2)}"
