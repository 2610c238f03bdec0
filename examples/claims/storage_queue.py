"""A blob's event arrives by Storage Queue."""

import base64
import json

from azure.storage.queue import QueueClient

from examples.claims.storage import process, storage_account
from trunkline.client import ClaimCheck, ClaimError


def consume(claims, events, poison):
    """If the store is down this raises, and the message becomes visible again."""
    while message := events.receive_message(visibility_timeout=300):
        try:
            payloads = claims.check_out(message.content)
        except ClaimError as error:
            print(f"set aside: {error.reason}")
            poison.send_message(message.content)
        else:
            for payload in payloads:
                process(payload)
            claims.done(payloads)
        events.delete_message(message)


def main():
    with storage_account() as account:
        events, poison = (
            QueueClient.from_connection_string(account.connection_string, name)
            for name in ("events", "events-poison")
        )
        events.create_queue()
        poison.create_queue()

        scan, lost = account.upload("scan.tiff"), account.upload("lost.tiff")
        account.store.delete("lost.tiff")
        for event in (scan, scan, lost):  # Event Grid may deliver an event twice.
            events.send_message(base64.b64encode(json.dumps(event).encode()).decode())

        consume(ClaimCheck(account.store), events, poison)


if __name__ == "__main__":
    main()
