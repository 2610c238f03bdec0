"""Towards Azure an ordered task has one batch under way, whose size sets its speed."""

import asyncio

import pytest

from tests.support.waiting import eventually
from trunkline.federation import Message
from trunkline.federation.connectors import Delivery
from trunkline.federation.connectors.servicebus import ServiceBus
from trunkline.federation.flow import Destination
from trunkline.federation.outlet import Outbound, Outlet
from trunkline.federation.status import LegStatus
from trunkline.remote.sender import RemoteSender

COUNT = 3000


@pytest.mark.parametrize("limit_kb", [256, 1024])
async def test_batches_are_as_full_as_the_target_allows(server, admin, name, limit_kb, monkeypatch):
    admin.create_queue(name)
    if limit_kb > 256:
        admin.update_queue(admin.get_queue(name), max_message_size_in_kilobytes=limit_kb)
    bus = ServiceBus(connection_string=server.connection_string, ca_file=server.ca_file)
    sizes, answered, send = [], [], RemoteSender.send

    def measured(sender, messages, *rest):
        if sender.link.remote.target.address == name:
            sizes.extend(map(len, messages))
        return send(sender, messages, *rest)

    monkeypatch.setattr(RemoteSender, "send", measured)
    outlet = Outlet(
        Destination(name, lambda: bus.target(name)),
        LegStatus("task", "source", [name]),
        lambda copies, refusals: answered.extend(refusals.values() or copies),
    )
    for number in range(COUNT):
        message = Message(bytes(1024), properties={"note": "x" * 400}, origin=f"{name}/{number:04}")
        outlet.add(Outbound(message, "one lane", Delivery(message)))
    running = asyncio.create_task(outlet.run())
    try:
        await eventually(lambda: len(answered) == COUNT)
    finally:
        running.cancel()
        await outlet.close()
        await bus.close()
    assert admin.get_queue_runtime_properties(name).active_message_count == COUNT
    # The first send, which is a guess at what fits, may take two batches.
    assert min(sizes[2:-1]) > 0.95 * limit_kb * 1024
