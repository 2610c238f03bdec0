"""A sender and a receiver for the outage tests to kill. Each takes up where it left off.

python -m tests.client.programs FOLDER FORM PIECE CONNECTION_STRING...
"""

import collections
import contextlib
import logging
import sqlite3
import sys
import time
from pathlib import Path

from azure.servicebus import ServiceBusMessage
from azure.servicebus.exceptions import ServiceBusError

from tests.client.forms import AsyncForm, SyncForm

QUEUE = "orders"


def id_of(number):
    return f"order-{number:06}"


def send(folder, sender):
    """Sends as far as the file `limit` allows, and notes each success in `sent`."""
    number = len((folder / "sent").read_text().split())
    undecided = collections.deque()
    with (folder / "sent").open("a", 1) as sent, (folder / "in_both").open("a", 1) as in_both:
        while True:
            while undecided and not undecided[0][1].pending:
                id, acceptance = undecided.popleft()
                if len(acceptance.accepted) == 2:
                    in_both.write(f"{id}\n")
            if number >= int((folder / "limit").read_text()):
                time.sleep(0.01)
                continue
            id = id_of(number)
            with contextlib.suppress(ServiceBusError):
                if acceptance := sender.send_messages(ServiceBusMessage(id, message_id=id)):
                    undecided.append((id, acceptance))
                sent.write(f"{id}\n")
                number += 1


def receive(folder, receiver):
    """Each message adds a row to `effects`, which nothing but the record keeps from repeating."""
    database = sqlite3.connect(folder / "app.db", timeout=60, check_same_thread=False)
    while True:
        with contextlib.suppress(ServiceBusError):
            for message in receiver.receive_messages(20, 1):
                with database:
                    if receiver.record(message, database):
                        database.execute("INSERT INTO effects VALUES (?)", [message.message_id])
                receiver.complete_message(message)


def main(folder, form_name, piece, *connection_strings):
    logging.basicConfig(format="%(asctime)s %(name)s %(message)s")
    folder, form = Path(folder), {"sync": SyncForm, "async": AsyncForm}[form_name]()
    clients = [form.client(text, retry_backoff_factor=0.05) for text in connection_strings]
    if piece.endswith("Receiver"):
        receivers = [client.get_queue_receiver(QUEUE, socket_timeout=0.05) for client in clients]
        sweeping = {"sweep_every": 1} if piece == "FailoverReceiver" else {}
        receive(folder, getattr(form, piece)(receivers, folder / "app.db", lease=1, **sweeping))
    senders = [client.get_queue_sender(QUEUE, socket_timeout=0.05) for client in clients]
    if piece == "Outbox":
        send(folder, form.Outbox(form.PassiveSender(senders), folder / "outbox.db"))
    send(folder, getattr(form, piece)(senders))


if __name__ == "__main__":
    main(*sys.argv[1:])
