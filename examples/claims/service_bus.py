"""A blob's event arrives by Service Bus."""

import json
import tempfile
from pathlib import Path

from azure.servicebus import ServiceBusMessage

from examples.claims.storage import process, storage_account
from tests.support.server import Server
from trunkline.client import ClaimCheck


def consume(claims, client):
    """The receiver deals with repeats, bad claims and a store that is down."""
    with claims.receiver(client.get_queue_receiver("events", max_wait_time=2)) as receiver:
        for message in receiver:
            for payload in message.payloads:
                process(payload)
            receiver.complete_message(message)


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        storage_account() as account,
        Server(Path(folder, "namespace")) as namespace,
        namespace.client() as client,
    ):
        namespace.admin().create_queue("events")
        old, new = account.upload("scan.tiff"), account.upload("scan.tiff")
        with client.get_queue_sender("events") as event_grid:
            for event in (new, old):  # Events may arrive out of order.
                event_grid.send_messages(ServiceBusMessage(json.dumps(event)))

        consume(ClaimCheck(account.store, event_log=Path(folder, "events.db")), client)


if __name__ == "__main__":
    main()
