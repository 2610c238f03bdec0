"""A sender's own claim travels by Kafka, or by Event Hubs' Kafka endpoint."""

import asyncio
import os
import tempfile
from datetime import timedelta
from pathlib import Path

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from examples.claims.storage import SCAN, process
from tests.support.kafka import Kafka
from trunkline.client.aio import ClaimCheck, ClaimError


async def produce(claims, address, scan):
    async with AIOKafkaProducer(bootstrap_servers=address, acks="all") as producer:
        await producer.send_and_wait("scans", await claims.check_in(scan))


async def consume_one(claims, address):
    """If the store is down this raises, and the offset stays where it was."""
    options = {"group_id": "archive", "auto_offset_reset": "earliest", "enable_auto_commit": False}
    async with AIOKafkaConsumer("scans", bootstrap_servers=address, **options) as consumer:
        record = await consumer.getone()
        try:
            for payload in await claims.check_out(record.value):
                process(payload)
        except ClaimError as error:
            print(f"offset {record.offset} needs attention: {error}")
        await consumer.commit()


async def run(address, folder):
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    await admin.create_topics([NewTopic("scans", num_partitions=1, replication_factor=1)])
    await admin.close()

    scan = folder / "scan.tiff"
    scan.write_bytes(SCAN)
    # The sweep cannot look into Kafka, so payloads must outlive the topic's own retention.
    claims = ClaimCheck(
        folder / "payloads", retention=timedelta(days=8), encryption_keys=os.urandom(32)
    )
    await produce(claims, address, scan)
    await consume_one(claims, address)


def main():
    with tempfile.TemporaryDirectory() as folder, Kafka(folder) as kafka:
        asyncio.run(run(kafka.address, Path(folder)))


if __name__ == "__main__":
    main()
