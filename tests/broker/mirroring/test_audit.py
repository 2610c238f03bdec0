"""What a mirror leaves in each side's audit trail."""

import pytest

from tests.broker.mirroring.conftest import Link
from trunkline.federation.feeds.pairing import unpair
from trunkline.model.trail_store import EVERY
from trunkline.servicebus.mirroring import WHOLE


@pytest.mark.parametrize("scope", ["q", WHOLE])
async def test_pairing_is_recorded_once_with_what_it_allows(site, scope):
    eu, us = await site("eu"), await site("us")
    for each in eu, us:
        for path in ("q", "other", WHOLE):
            await each.queue(path)
    link = Link(eu, us, scope)
    await link.pair()
    await link.pair()
    await unpair("link", eu.side(scope))

    found = [each for _, each in await eu.namespace.administration.trail.read(EVERY, EVERY, 9, 0)]
    pairing = {"peer": us.namespace.catalogue.incarnation, "sends": True, "receives": True}
    assert [
        (each["action"], each["entity"], each["link"], each.get("after") or each["before"])
        for each in found
        if each["action"].startswith("mirror")
    ] == [("mirror.created", scope, "link", pairing), ("mirror.deleted", scope, "link", pairing)]
