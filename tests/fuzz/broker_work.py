"""What a broker does with a message that it has accepted. An exception there stops a store."""

import json
from dataclasses import replace

from trunkline.amqp.message import Message
from trunkline.broker.dead_letters import dead_letter_properties
from trunkline.broker.lifecycle import set_properties
from trunkline.model.messages.copies import as_incoming, new_copy
from trunkline.model.messages.edits import Edits
from trunkline.model.messages.incoming import inspect
from trunkline.model.messages.rendering import deliver, show
from trunkline.model.tokens import make_token
from trunkline.rules.facts import Facts
from trunkline.servicebus import message_json
from trunkline.servicebus.errors import BusError

NOW_MS = 1_700_000_000_000
LOCKED_UNTIL_MS = NOW_MS + 60_000


def accepted(data):
    """None if the message is refused."""
    try:
        return inspect(data)
    except BusError:
        return None


def copy_of(message):
    copy = new_copy(message, 7, 1, NOW_MS)
    copy.token = make_token(bytes(range(8)), 7)
    return copy


def route(router, message):
    """Through a topic's rules, and on with each copy that they changed."""
    for match in router.route(Facts(Message.decode(message.data), 7, NOW_MS, message.size)):
        if changes := match.changes:
            copy = copy_of(message)
            edits = Edits(changes.properties, changes.application, changes.removed)
            edits = replace(edits, ttl_ms=changes.ttl_ms, partition_key=changes.partition_key)
            copy.edits = edits.encode()
            if match.failure:
                set_properties(copy, dead_letter_properties(*match.failure))
            use(copy)


def use(copy):
    """Deliver it, forward it, and show it to an operator."""
    delivered = Message.decode(deliver([copy], LOCKED_UNTIL_MS)[0].data)
    assert delivered.annotations["x-opt-sequence-number"] == copy.sequence
    assert Message.decode(as_incoming(copy).data).body == delivered.body
    # The body is the same in each copy, and showing a large one often would use up the time limit.
    shown = Message.decode(show(copy).data)
    shown.body = b""
    json.dumps(message_json.describe(shown.encode()), allow_nan=False, ensure_ascii=False).encode()
    return delivered
