from uuid import UUID

from trunkline.amqp.message import Header, Message, Properties
from trunkline.amqp.types import Decimal64, Described, Symbol
from trunkline.rules.facts import Facts
from trunkline.rules.filters import compile_filter
from trunkline.rules.router import Router, validate
from trunkline.servicebus.rule_descriptions import BooleanFilter, Rule, SqlAction, SqlFilter

NOW_MS = 1_700_000_000_000
HOUR_MS = 3_600_000
GUID = UUID("0f8fad5b-d9cb-469f-a165-70867728950e")
ONE_AND_A_HALF = Decimal64(bytes.fromhex("31a000000000000f"))


def span(ms):
    return Described(Symbol("com.microsoft:timespan"), ms * 10_000)


def moment_with_offset(ms):
    return Described(Symbol("com.microsoft:datetime-offset"), ms * 10_000 + 621355968000000000)


def uri(text):
    return Described(Symbol("com.microsoft:uri"), text)


def facts(user=None, *, ttl=None, annotations=None, **properties):
    message = Message(
        header=Header(ttl=ttl) if ttl else None,
        annotations=annotations or {},
        properties=Properties(**properties) if properties else None,
        application_properties=user or {},
    )
    return Facts(message, sequence_number=7, enqueued_ms=NOW_MS, size_bytes=100)


def truth(expression, seen, parameters=None):
    """True, False, or None for unknown, which neither the filter nor its negation matches."""
    if compile_filter(SqlFilter(expression, parameters or {}))(seen):
        return True
    negation = SqlFilter(f"NOT ({expression})", parameters or {})
    return False if compile_filter(negation)(seen) else None


def act(action, seen, parameters=None):
    rule = Rule("r", BooleanFilter(True), SqlAction(action, parameters or {}))
    validate(rule)
    (match,) = Router({1: [rule]}).route(seen)
    return match
