"""Blobs' events arrive by Event Hubs, several to a message."""

import asyncio
import json

from azure.eventhub import EventData
from azure.eventhub.aio import EventHubConsumerClient, EventHubProducerClient

from examples.claims.storage import process, storage_account
from tests.support.event_hubs import EventHubs
from trunkline.client.aio import ClaimCheck, ClaimError
from trunkline.payloads import StoreUnavailable


async def consume(claims, consumer, handled):
    async def on_event(partition, event):
        # A hub does not redeliver, so this must not return until the event is dealt with.
        while True:
            try:
                payloads = await claims.check_out(event.body_as_str())
            except StoreUnavailable:
                await asyncio.sleep(5)
                continue
            except ClaimError as error:
                print(f"event {event.sequence_number} needs attention: {error}")
                payloads = []
            break
        for payload in payloads:
            process(payload)
        await claims.done(payloads)
        await partition.update_checkpoint(event)  # Give the client a checkpoint_store to keep it.
        handled.set()

    await consumer.receive(on_event, starting_position="-1")


async def run(account, connection_string):
    hub = {"conn_str": connection_string, "eventhub_name": "events"}
    async with EventHubProducerClient.from_connection_string(**hub) as event_grid:
        events = [account.upload("front.tiff"), account.upload("back.tiff")]
        await event_grid.send_batch([EventData(json.dumps(events))])

    handled = asyncio.Event()
    consumer = EventHubConsumerClient.from_connection_string(
        consumer_group="$Default", load_balancing_interval=1, **hub
    )
    async with consumer:
        consuming = asyncio.create_task(consume(ClaimCheck(account.store), consumer, handled))
        await handled.wait()
    await consuming


def main():
    with storage_account() as account, EventHubs({"events": 1}) as hubs:
        asyncio.run(run(account, hubs.connection_string))


if __name__ == "__main__":
    main()
