"""Qpid Proton, for Debian's own Python. Arguments: URL USER PASSWORD QUEUE, an empty queue."""

import sys

from proton import Message, Timeout
from proton.handlers import MessagingHandler, TransactionHandler
from proton.reactor import Container, Copy, Selector
from proton.utils import BlockingConnection


def read(receiver, count):
    bodies = []
    for _ in range(count):
        bodies.append(receiver.receive().body)
        receiver.accept()
    try:
        bodies.append(receiver.receive(0.2).body)
    except Timeout:
        receiver.close()
    return sorted(bodies)


class Capitals(MessagingHandler, TransactionHandler):
    """Replaces one message in a transaction. Its first try is rolled back."""

    def __init__(self, url, login, queue):
        super().__init__(prefetch=0, auto_accept=False)
        self.url, self.login, self.queue, self.tries = url, login, queue, 0

    def on_start(self, event):
        self.container = event.container
        self.connection = self.container.connect(self.url, reconnect=False, **self.login)
        self.receiver = self.container.create_receiver(self.connection, self.queue)
        self.sender = self.container.create_sender(self.connection, self.queue)
        self.on_transaction_aborted(event)

    def on_transaction_aborted(self, event):
        self.container.declare_transaction(self.connection, handler=self)

    def on_transaction_declared(self, event):
        self.transaction = event.transaction
        self.receiver.flow(1)

    def on_message(self, event):
        self.tries += 1
        self.transaction.accept(event.delivery)
        self.transaction.send(self.sender, Message(body=event.message.body.upper()))
        self.transaction.abort() if self.tries == 1 else self.transaction.commit()

    def on_transaction_committed(self, event):
        self.connection.close()


def main(url, user, password, queue):
    login = {"user": user, "password": password, "allow_insecure_mechs": True}
    connection = BlockingConnection(url, timeout=20, allowed_mechs="PLAIN", **login)
    sender = connection.create_sender(queue)
    for colour in ("red", "blue", "red"):
        sender.send(Message(body=colour, properties={"colour": colour}))
    red = Selector("colour = 'red'")
    for options, bodies in [
        (Copy(), ["blue", "red", "red"]),
        ([Copy(), red], ["red", "red"]),
        (red, ["red", "red"]),
        (None, ["blue"]),
    ]:
        assert read(connection.create_receiver(queue, options=options), len(bodies)) == bodies
    sender.send(Message(body="small"))
    Container(Capitals(url, login | {"allowed_mechs": "PLAIN"}, queue)).run()
    assert read(connection.create_receiver(queue, name="capitals"), 1) == ["SMALL"]
    replies = connection.create_receiver(None, dynamic=True)
    address = replies.link.remote_source.address
    connection.create_sender(None).send(Message(address=address, body="answer"))
    assert read(replies, 1) == ["answer"]
    connection.close()
    print("passed")


if __name__ == "__main__":
    main(*sys.argv[1:])
