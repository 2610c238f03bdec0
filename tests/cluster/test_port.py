"""What becomes of commands while a store changes hands."""

import asyncio

import pytest

from trunkline.cluster import port
from trunkline.cluster.port import StorePort
from trunkline.model.commands import Availability, Ready, ReleaseSession, SessionLock, Touch
from trunkline.servicebus.errors import BusError


class Owner:
    def __init__(self, epoch):
        self.epoch = epoch
        self.pending = []

    def submit(self, command):
        self.pending.append((command, asyncio.get_running_loop().create_future()))
        return self.pending[-1][1]

    @property
    def commands(self):
        return [command for command, _ in self.pending]


@pytest.mark.parametrize("successor_is_early", [False, True])
async def test_commands_follow_a_hand_over_in_order(successor_is_early):
    store, old, new, heard = StorePort(0), Owner(1), Owner(2), []
    store.subscribe(heard.extend)
    store.offer(old)
    first = store.submit(Touch([1]))
    if successor_is_early:
        store.offer(new)
        store.announce(new, [Ready(1)])
    store.submit(Touch([2]))
    store.withdraw(old, old.pending, handed_over=True)
    store.submit(Touch([3]))
    if not successor_is_early:
        assert not store.available
        store.offer(new)
    assert new.commands == [Touch([1]), Touch([2]), Touch([3])]
    new.pending[0][1].set_result("reply")
    assert await first == "reply"
    assert heard == [Availability(True), Availability(False), Availability(True)]


@pytest.mark.parametrize("handed_over", [False, True])
async def test_commands_fail_as_retryable_without_a_successor(monkeypatch, handed_over):
    monkeypatch.setattr(port, "HANDOVER_WAIT_S", 0)
    store, owner = StorePort(0), Owner(1)
    store.offer(owner)
    earlier = store.submit(Touch([1]))
    store.withdraw(owner, owner.pending, handed_over=handed_over)
    for future in (earlier, store.submit(Touch([2]))):
        with pytest.raises(BusError) as refusal:
            await future
        assert refusal.value.fault.retryable


async def test_the_end_of_a_broker_is_announced_after_its_last_grant():
    store, owner, order = StorePort(0), Owner(1), []
    store.offer(owner)
    await asyncio.sleep(0)
    store.subscribe(order.extend)
    store.submit(Touch([1])).add_done_callback(lambda _: order.append("granted"))
    owner.pending[0][1].set_result(None)
    store.withdraw(owner, [], handed_over=False)
    await asyncio.sleep(0)
    assert order == ["granted", Availability(False)]


async def test_a_session_given_up_during_a_cut_is_released_afterwards():
    store, owner = StorePort(0), Owner(1)
    release = ReleaseSession(SessionLock(1, "s", 2, 3))
    store.submit(release)
    await asyncio.sleep(0)
    store.offer(owner)
    assert owner.commands == [release]
