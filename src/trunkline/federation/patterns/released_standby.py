"""Whether applications had failed over to a standby of version 0.1 when it was upgraded.

That version recorded nothing of what a standby finished. A mirror would therefore take such work
for missing, and give it to the standby again.
"""

import asyncio
from contextlib import suppress

from trunkline.federation.history import ENQUEUE_TIME, iso_time
from trunkline.federation.place import Place
from trunkline.remote.links import Received
from trunkline.servicebus.addresses import subscription_path
from trunkline.servicebus.annotations import ENQUEUED_TIME
from trunkline.servicebus.task_entities import is_of_federation
from trunkline.topology.documents import rules_document

_COMPARED_MAX = 100  # of a subscription's oldest messages
_TIMEOUT_S = 8

Publication = tuple[str, str]  # when it was enqueued at the primary, and its id


async def has_failed_over(primary: Place, standby: Place, outgoing: Place) -> bool:
    """Whether the standby has been read, and lacks copies of what the primary still holds.

    `outgoing` is the task's subscription, with what is yet to be copied.
    """
    if (own := await outgoing.bus.admin.find(outgoing.path)) is None:
        return False
    names = {each.name.lower() for each in await primary.bus.admin.subscriptions(primary.path)}
    for twin in await standby.bus.admin.subscriptions(standby.path):
        since_ms = max(own.created_ms, twin.created_ms)
        is_read = twin.counts.accessed_ms > since_ms  # or only peeked at
        if is_read and twin.name.lower() in names and not is_of_federation(twin.name):
            here, there = (p.at(subscription_path(p.path, twin.name)) for p in (primary, standby))
            if await _got_every_copy(here, there) and await _lacks(here, there, outgoing, since_ms):
                return True
    return False


async def _got_every_copy(original: Place, twin: Place) -> bool:
    """Version 0.1 took all of a publication's copies from the twin when one was completed."""
    rules, twins = [await each.bus.admin.rules(each.path) for each in (original, twin)]
    makes_several = len(rules) > 1 and any(rule.action for rule in rules)
    return not makes_several and rules_document(rules) == rules_document(twins)


async def _lacks(original: Place, twin: Place, outgoing: Place, since_ms: int) -> bool:
    oldest = await (await original.bus.reading()).operations(original.path).peek(0, _COMPARED_MAX)
    missing = {_published(each) for each in oldest if _enqueued_ms(each) > since_ms}
    with suppress(TimeoutError):  # they would have been among the first
        async with asyncio.timeout(_TIMEOUT_S):
            # In this order, since a message may be on its way from the one to the other.
            for place, name_of in ((outgoing, _published), (twin, _copied)):
                async for page in (await place.bus.reading()).operations(place.path).browse():
                    missing.difference_update(map(name_of, page))
                    if not missing:
                        return False
    return bool(missing)


def _enqueued_ms(received: Received) -> int:
    return int(received.message.annotations.get(ENQUEUED_TIME, 0))


def _id(received: Received) -> str:
    properties = received.message.properties
    return str(properties.message_id if properties else None)


def _published(received: Received) -> Publication:
    return iso_time(_enqueued_ms(received)), _id(received)


def _copied(received: Received) -> Publication:
    hops = str(received.message.application_properties.get(ENQUEUE_TIME))
    return hops.rpartition(";")[2], _id(received)
