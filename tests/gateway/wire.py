"""A client of a real server that sends hand-made frames."""

import socket
from contextlib import suppress

from tests.amqp.peers import attach_frame, flow_frame, parse_frames, raw_frame, transfer_frame
from tests.support.waiting import DEADLINE_S
from trunkline.amqp import frames
from trunkline.amqp.encoder import encode
from trunkline.amqp.message import Message, Properties, value_body
from trunkline.amqp.types import Described, Symbol

OPEN = frames.AMQP_HEADER + raw_frame(frames.OPEN, ["by hand"])
BEGIN = raw_frame(frames.BEGIN, [None, 0, 2**31, 2**31])


class Client:
    def __init__(self, server, key=None, source="127.0.0.1", opening=OPEN):
        """Signs in by SASL PLAIN if it is given a key."""
        self.socket = socket.create_connection(("127.0.0.1", server.port), DEADLINE_S, (source, 0))
        self._heard = b""
        self._delivery_id = 0
        if key is not None:
            login = [Symbol("PLAIN"), f"\0{server.connection.key_name}\0{key}".encode()]
            init = frames.frame(frames.SASL_FRAME, 0, encode(Described(0x41, login)))
            self.send(frames.SASL_HEADER + init)
        self.send(opening + BEGIN)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def transfer(self, handle, payload):
        pieces = [payload[start : start + 60_000] for start in range(0, len(payload), 60_000)]
        for number, piece in enumerate(pieces, 1):
            self.send(transfer_frame(handle, self._delivery_id, piece, more=number < len(pieces)))
        self._delivery_id += 1

    def attach_node(self, address, reply_credit=100):
        """Requests go on handle 0, and replies come on handle 1."""
        self.send(attach_frame(0, False, address) + attach_frame(1, True, address))
        self.send(flow_frame(1, 0, reply_credit))
        self.until("flow")
        self.until("attach")

    def request(self, operation, body, **properties):
        message = Message(
            properties=Properties(message_id=str(self._delivery_id)),
            application_properties={"operation": operation, **properties},
            body=value_body(body),
        )
        self.transfer(0, message.encode())

    def reply(self):
        """The application properties of the next reply."""
        return Message.decode(self.until("transfer")[-1][2]).application_properties

    def until(self, name):
        """The frames up to and including the next one that has this name."""
        found = []
        while not found or found[-1][0] != name:
            found += parse_frames(self._next_frame())
        return found

    def _next_frame(self):
        while True:
            size = 8 if self._heard[:4] == b"AMQP" else max(8, int.from_bytes(self._heard[:4]))
            if len(self._heard) >= size:
                frame, self._heard = self._heard[:size], self._heard[size:]
                return frame
            data = b""
            with suppress(ConnectionResetError):
                data = self.socket.recv(1 << 16)
            if not data:
                raise ConnectionError("The server hung up")
            self._heard += data
