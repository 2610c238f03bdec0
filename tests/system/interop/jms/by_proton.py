"""Qpid Proton, for Debian's own Python. Arguments: URL USER PASSWORD QUEUE, an empty queue."""

import sys

from proton import Message, Timeout
from proton.reactor import Copy, Selector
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
    replies = connection.create_receiver(None, dynamic=True)
    address = replies.link.remote_source.address
    connection.create_sender(None).send(Message(address=address, body="answer"))
    assert read(replies, 1) == ["answer"]
    connection.close()
    print("passed")


if __name__ == "__main__":
    main(*sys.argv[1:])
