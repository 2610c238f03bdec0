"""Descriptions and rules of every shape, for the codecs."""

from datetime import UTC, timedelta

from hypothesis import strategies as st

from trunkline.amqp.types import Byte, Float, Int, Short, UByte, UInt, ULong, UShort
from trunkline.servicebus.entities import AuthorizationRule, EntityDescription, Kind, Right, Status
from trunkline.servicebus.rule_descriptions import (
    BooleanFilter,
    CorrelationFilter,
    Rule,
    SqlAction,
    SqlFilter,
)

text = st.text("ab <>&\"'\r\n\t];é😀\x85\u2028", min_size=1, max_size=8)
maybe_text = st.none() | text
times = st.integers(0, 4_000_000_000_000)
durations = st.integers(1, 400 * 86_400_000)
flags = st.booleans()

values = st.one_of(
    st.none(),
    st.just(""),
    text,
    flags,
    st.integers(-(2**63), 2**63 - 1),
    *(st.integers(0, 127).map(kind) for kind in (Byte, Short, Int, UByte, UShort, UInt, ULong)),
    st.floats(),
    st.floats(width=32).map(Float),
    st.decimals(-1000, 1000, places=3),
    st.datetimes(timezones=st.sampled_from([None, UTC])).map(lambda time: time.replace(fold=0)),
    st.timedeltas(timedelta(days=-9999), timedelta(days=9999)),
    st.uuids(),
    st.binary(max_size=8),
)
mappings = st.dictionaries(text, values, max_size=4)
rules = st.builds(
    Rule,
    st.sampled_from(["$Default", "a.b"]),
    st.builds(BooleanFilter, flags)
    | st.builds(SqlFilter, text, mappings)
    | st.builds(CorrelationFilter, *[maybe_text] * 8, mappings),
    st.none() | st.builds(SqlAction, text, mappings),
    times,
)

_rights = st.frozensets(st.sampled_from(Right))
_keys = st.lists(st.builds(AuthorizationRule, text, _rights, text, text, times, times), max_size=2)
_MESSAGING = {
    "status": st.sampled_from(Status),
    "default_ttl_ms": st.none() | durations,
    "auto_delete_on_idle_ms": st.none() | durations,
    "enable_batched_operations": flags,
    "user_metadata": maybe_text,
}
_SENT_TO = {
    "max_size_mb": st.integers(1, 10**8),
    "max_message_size_kb": st.sampled_from([256, 1024, 102_400]),
    "requires_duplicate_detection": flags,
    "duplicate_window_ms": durations,
    "enable_partitioning": flags,
    "enable_express": flags,
    "support_ordering": flags,
    "authorization_rules": _keys.map(tuple),
}
_RECEIVED_FROM = {
    "lock_duration_ms": durations,
    "max_delivery_count": st.integers(1, 2**31 - 1),
    "requires_session": flags,
    "dead_letter_on_expiry": flags,
    "forward_to": maybe_text,
    "forward_dead_letters_to": maybe_text,
    "retry_delay_ms": st.none() | durations,
    "retry_delay_max_ms": st.none() | durations,
    "keep_completed_ms": st.none() | durations,
    "keep_completed_mb": st.none() | st.integers(1, 10**8),
}
_FIELDS = {
    Kind.QUEUE: _MESSAGING | _SENT_TO | _RECEIVED_FROM,
    Kind.TOPIC: _MESSAGING | _SENT_TO,
    Kind.SUBSCRIPTION: _MESSAGING | _RECEIVED_FROM | {"dead_letter_on_filter_error": flags},
    Kind.HYBRID_CONNECTION: {
        "user_metadata": maybe_text,
        "requires_client_authorization": flags,
        "authorization_rules": _keys.map(tuple),
    },
}
descriptions = st.one_of(
    *(st.builds(EntityDescription, st.just(kind), **fields) for kind, fields in _FIELDS.items())
)
