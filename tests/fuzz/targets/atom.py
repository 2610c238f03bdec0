"""A document of the administration API, read as a server reads it and as a client does."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

from tests.fuzz import broker_work
from tests.fuzz.mutation import ODD_TEXTS, mutate_list, mutate_text
from tests.fuzz.targets.rules import check_rule
from trunkline.amqp.message import Message
from trunkline.amqp.types import Float, Int, ULong
from trunkline.model.admin.entity_checks import check_description
from trunkline.servicebus import atom, atom_xml
from trunkline.servicebus.atom import EntityReport
from trunkline.servicebus.entities import (
    SETTINGS,
    AuthorizationRule,
    EntityDescription,
    Kind,
    Right,
)
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.rule_descriptions import (
    DEFAULT_RULE,
    CorrelationFilter,
    Rule,
    SqlAction,
    SqlFilter,
)

_TYPES = """byte short int long unsignedByte unsignedLong boolean double float decimal dateTime
    duration guid base64Binary string anyURI SqlFilter CorrelationFilter FalseFilter
    SqlRuleAction"""
_MARKUP = [
    *("<a>", "</a>", "<a/>", ' i:nil="true"', ' xmlns:a="a"', "&#0;", "&#13;", "&#xD800;", "&a;"),
    *("<![CDATA[<]]>", "<!---->", "<?a ?>", '<!DOCTYPE a [<!ENTITY a "&a;">]>', "entry", "feed"),
]
_ENCODINGS = ["utf-8", "utf-16", "utf-7", "latin-1", "cp037", "big5", "hex", "idna", "undefined"]
WORDS = [*_TYPES.split(), *_MARKUP, *(setting.element for setting in SETTINGS.values())]

_URL = "https://host/entity"
_MESSAGE = Message(application_properties={"a": 1, "b": "text"}).encode()
_LEAF = re.compile(rb"(<[^<>]*>[^<>]*</[^<>]*>)")


def seeds():
    key = AuthorizationRule("key", frozenset(Right), "first", "second", 1000, 2000)
    values = [Int(1), ULong(2), 2**40, True, 1.5, Float(2), Decimal("1.10"), "text", b"b", None]
    values += [datetime(2024, 2, 29, tzinfo=UTC), timedelta(days=1.5), UUID(int=1)]
    rules = [DEFAULT_RULE]
    for value in values:
        action = SqlAction("SET a = @p; SET c = @p + ''", {"@p": value})
        rules.append(Rule("sql", SqlFilter("a = 1 OR @p > a", {"@p": value}), action, 1000))
    rules.append(Rule("match", CorrelationFilter("c", label="s", properties={"a": 1, "b": 1.5})))
    yield from map(atom.rule_entry, rules)
    entries = [atom.stored_rule_entry(_URL, "host", rule) for rule in rules[:2]]
    yield atom.feed(_URL, "Rules", 1000, entries, _URL).encode()
    for kind in Kind:
        description = EntityDescription(
            kind, user_metadata="<&>", authorization_rules=(key,) * (kind is not Kind.SUBSCRIPTION)
        )
        yield atom.description_entry(description, rules[1])
        entry = atom.entity_entry(_URL, "host", EntityReport("entity", description, created_ms=1))
        yield entry.encode()
        yield atom.feed(_URL, "Entities", 1000, [entry], None).encode()
    own = {"retry_delay_ms": 1, "retry_delay_max_ms": 2, "forward_to": "q"}
    yield atom.description_entry(EntityDescription(Kind.QUEUE, max_message_size_kb=2048, **own))
    yield atom.error_document(404, "Not found.").encode()


def mutate(data, random):
    def change(piece):
        opening, _, rest = piece.partition(b">")
        text, _, closing = rest.partition(b"<")
        match random.randrange(5):
            case 0:
                return mutate_text(piece, WORDS, random)
            case 1:
                kind = random.choice(_TYPES.split()).encode()
                return re.sub(rb'(type="(?:\w+:)?)\w+', rb"\1" + kind, piece, count=1)
            case 2:
                text = atom_xml.escape(random.choice(ODD_TEXTS)).encode()
            case _:
                text = mutate_text(text, list("0123456789-.:+PTYMDHSZ"), random)
        return opening + b">" + text + b"<" + closing

    if random.random() < 0.01:
        return f'<?xml version="1.0" encoding="{random.choice(_ENCODINGS)}"?>'.encode() + data
    if random.random() < 0.1 or len(pieces := _LEAF.split(data)) == 1:
        return mutate_text(data, WORDS, random)
    # The odd pieces are the elements that hold text.
    at = random.randrange(1, len(pieces), 2)
    pieces[at : at + 1] = mutate_list([pieces[at]], change, random)
    return b"".join(pieces)


def check(data):
    atom.parse_error(400, data)
    if _read(atom_xml.parse, data) is None:
        return
    for parse in (atom.parse_entity, atom.parse_entity_feed, atom.parse_rule_feed):
        _read(parse, data)
    if request := _read(atom.parse_entity_request, data):
        _check_description(EntityDescription(request.kind, **request.stated))
    if rule := (request.rule if request else _read(atom.parse_rule_request, data)):
        written = atom.rule_entry(atom.parse_rule_request(atom.rule_entry(rule)))
        assert atom.rule_entry(atom.parse_rule_request(written)) == written
        check_rule(rule, broker_work.accepted(_MESSAGE))


def _check_description(description):
    try:
        check_description(description)
    except BusError:
        return
    written = atom.entity_entry(_URL, "host", EntityReport("entity", description))
    assert atom.entity_entry(_URL, "host", atom.parse_entity(written.encode())) == written


def _read(parse, data):
    try:
        return parse(data)
    except BusError as error:
        atom_xml.parse(atom.error_document(400, error.description).encode())
        return None
