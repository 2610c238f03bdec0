"""What is particular to keeping the library's tables in PostgreSQL."""

import asyncpg
import psycopg
import pytest
from azure.servicebus import ServiceBusMessage

from tests.client.fakes import FakeQueue, FakeReceiver, FakeSender
from tests.client.forms import AsyncForm
from tests.support.waiting import eventually, wait_until
from trunkline.client import Outbox, StorageError, aio

pytestmark = pytest.mark.servers


@pytest.mark.parametrize("connect", [asyncpg.connect, psycopg.AsyncConnection.connect])
async def test_async_drivers_record_and_send_in_one_transaction(postgres, connect):
    url, inbound, outbound = postgres.new_database(), FakeQueue(), FakeQueue()
    inbound.put("order")
    connection = await connect(url)
    async with (
        aio.MergedReceiver([AsyncForm.fake(None, FakeReceiver(inbound))], url) as receiver,
        aio.Outbox(AsyncForm.fake(None, FakeSender(outbound)), url) as outbox,
    ):
        message = await anext(receiver)
        for _ in range(2):
            async with connection.transaction():
                if await receiver.record(message, connection):
                    await outbox.send_messages(ServiceBusMessage("bill"), transaction=connection)
        await receiver.complete_message(message)
        await eventually(lambda: outbound.messages)
    await connection.close()
    assert (inbound.messages, len(outbound.messages)) == ([], 1)


def test_an_open_transaction_holds_up_no_other_and_is_not_skipped(postgres):
    url, queue = postgres.new_database(), FakeQueue()
    with Outbox(FakeSender(queue), url) as outbox, psycopg.connect(url) as slow:
        outbox.send_messages(ServiceBusMessage("", message_id="slow"), transaction=slow)
        outbox.send_messages(ServiceBusMessage("", message_id="quick"))
        wait_until(lambda: queue.ids() == ["quick"])
        slow.commit()
        wait_until(lambda: queue.ids() == ["quick", "slow"])


def test_an_outbox_outlives_a_crash_of_its_database(postgres):
    url, queue = postgres.new_database(), FakeQueue()
    queue.fail()
    with Outbox(FakeSender(queue), url) as outbox:
        outbox.send_messages(ServiceBusMessage("", message_id="before"))
        postgres.kill()
        try:
            with pytest.raises(StorageError) as raised:
                outbox.send_messages(ServiceBusMessage("", message_id="during"))
        finally:
            postgres.start()
        assert postgres.password not in str(raised.value)
        queue.heal()
        outbox.send_messages(ServiceBusMessage("", message_id="after"))
        assert outbox.flush(60)
    assert queue.ids() == ["before", "after"]
