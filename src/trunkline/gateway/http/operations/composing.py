"""Messages, and changes to messages, that are given as JSON."""

from trunkline.amqp.message import Header, Message, Properties, data_body
from trunkline.amqp.types import Timestamp
from trunkline.gateway.http.operations.fields import Fields
from trunkline.model.admin.entity_checks import invalid
from trunkline.model.large_bodies import INLINE_BYTES_MAX
from trunkline.model.messages.incoming import HEADER_TTL_MS_MAX, ID_LENGTH_MAX, TIME_MS_MAX
from trunkline.model.operations import Amendment
from trunkline.servicebus import annotations
from trunkline.servicebus.field_errors import blaming

_REMOVED_MAX = 1000


def compose(given: Fields, now_ms: int) -> Message:
    with blaming(given.path("ttl_ms"), "must be from 1 millisecond to 49 days."):
        ttl_ms = given.number("ttl_ms", 1, HEADER_TTL_MS_MAX - 1)
    message = Message(
        header=Header(durable=True, ttl=ttl_ms),
        properties=Properties(
            message_id=given.text("message_id", ID_LENGTH_MAX),
            to=given.text("to"),
            subject=given.text("subject"),
            reply_to=given.text("reply_to"),
            correlation_id=given.text("correlation_id"),
            content_type=_content_type(given),
            group_id=given.session("session_id"),
            reply_to_group_id=given.text("reply_to_session_id"),
        ),
        application_properties=given.properties("properties", "property_types"),
        body=data_body(given.body() or b""),
    )
    if (key := given.text("partition_key", ID_LENGTH_MAX)) is not None:
        message.annotations[annotations.PARTITION_KEY] = key
    if due_ms := _due_ms(given, now_ms):
        message.annotations[annotations.SCHEDULED_ENQUEUE_TIME] = Timestamp(due_ms)
    return message


def _due_ms(given: Fields, now_ms: int) -> int | None:
    """None or 0 if it is not scheduled."""
    due_ms = given.number("scheduled_ms", 0, TIME_MS_MAX)
    with blaming(given.path("delay_ms"), "must end before the year 10000."):
        delay_ms = given.number("delay_ms", 0, TIME_MS_MAX - now_ms)
    if due_ms is not None and delay_ms is not None:
        raise invalid("Give either scheduled_ms or delay_ms.")
    return now_ms + delay_ms if delay_ms else due_ms


def amendment(given: Fields) -> Amendment:
    body = given.body()
    if body is not None and len(body) > INLINE_BYTES_MAX:
        raise given.refusal("body", f"may have at most {INLINE_BYTES_MAX} bytes when it is edited.")
    return Amendment(
        body,
        given.text("subject"),
        _content_type(given),
        given.text("session_id"),
        given.properties("properties", "property_types"),
        given.texts("remove_properties", _REMOVED_MAX) or [],
    )


def _content_type(given: Fields) -> str | None:
    text = given.text("content_type")
    if text is not None and not text.isascii():
        raise given.refusal("content_type", "may have only ASCII characters.")
    return text
