"""A stand-in for Event Hubs, with as much of its protocol as the official Python SDK needs.

with EventHubs({"telemetry": 2}) as hubs:
    EventHubProducerClient.from_connection_string(hubs.connection_string, eventhub_name="telemetry")

It keeps events in memory, accepts any token, and runs on a thread of its own.
"""

import asyncio
import re
import socket
import threading
import time
import zlib

from trunkline.amqp.errors import NOT_FOUND, AmqpError
from trunkline.amqp.limits import Limits
from trunkline.amqp.message import Message, Properties, split_batch, value_body
from trunkline.amqp.performatives import Open
from trunkline.amqp.protocol import AmqpProtocol
from trunkline.amqp.sasl import SaslServer
from trunkline.amqp.states import ACCEPTED
from trunkline.amqp.types import Array, Int, Timestamp
from trunkline.servicebus.addresses import resource_path

MESSAGE_BYTES_MAX = 100_000
_ADDRESS = re.compile(r"([^/]+)(?:/ConsumerGroups/[^/]+)?(?:/Partitions/(\d+))?")
_SELECTOR = re.compile(r"amqp\.annotation\.x-opt-(offset|sequence-number) >(=?) '(.+)'")
_OFFSET_STEP = 1000


class EventHubs:
    def __init__(self, partition_counts):
        self.hubs = {hub: [[] for _ in range(count)] for hub, count in partition_counts.items()}
        self.readers = set()
        self._protocols = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.connection_string = (
            f"Endpoint=sb://localhost:{self.port};SharedAccessKeyName=test;"
            "SharedAccessKey=not-a-real-key;UseDevelopmentEmulator=true"
        )

    def __enter__(self):
        self._thread.start()
        self._server = self._wait(self._loop.create_server(self._protocol, sock=self._listener))
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._server.close)
        self.cut()
        self._wait(asyncio.sleep(0))
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut(self):
        """Drops every connection."""
        for protocol in list(self._protocols):
            self._loop.call_soon_threadsafe(protocol.abort)

    def add(self, hub, partition, message):
        """Stores an event as the service's own side would, such as IoT Hub with its annotations."""
        self._loop.call_soon_threadsafe(self.append, hub, partition, message)

    def append(self, hub, partition, message):
        events = self.hubs[hub][partition]
        message.annotations |= {
            "x-opt-sequence-number": len(events),
            "x-opt-offset": str(len(events) * _OFFSET_STEP),
            "x-opt-enqueued-time": Timestamp(time.time() * 1000),
        }
        events.append(message)
        for reader in list(self.readers):
            reader.on_sendable(reader.link)

    def _protocol(self):
        self._protocols.append(AmqpProtocol(_Peer(self), SaslServer(), Open("hubs"), Limits()))
        return self._protocols[-1]

    def _wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


class _Handler:
    def on_open(self, *_):
        pass

    on_close = on_link_end = on_dispositions = on_open


class _Peer(_Handler):
    def __init__(self, service):
        self.service = service
        self.replies = {}

    def on_attach(self, link):
        address = resource_path(link.address)
        if address.startswith("$"):
            link.handler = self if link.is_receiver else _Feed(link, [], 0)
            if not link.is_receiver:
                self.replies[link.session, address] = link.handler
        else:
            hub, partition = _ADDRESS.fullmatch(address).groups()
            if hub not in self.service.hubs:
                raise AmqpError(NOT_FOUND, f"The messaging entity '{hub}' could not be found.")
            if link.is_receiver:
                link.handler = _Intake(self.service, hub, partition)
            else:
                events = self.service.hubs[hub][int(partition)]
                link.handler = _Feed(link, events, _start(link.remote.source, events))
                self.service.readers.add(link.handler)
        link.accept(max_message_size=MESSAGE_BYTES_MAX)
        if link.is_receiver:
            link.grant(100_000)

    def on_transfers(self, link, transfers):
        link.settle([each.id for each in transfers if not each.settled], ACCEPTED)
        feed = self.replies[link.session, resource_path(link.address)]
        for transfer in transfers:
            request = Message.decode(transfer.payload)
            answer = self._describe(request.application_properties)
            status = {"status-code": Int(404 if answer is None else 200), "status-description": "-"}
            reply = Properties(correlation_id=request.properties.message_id)
            feed.messages.append(
                Message(properties=reply, application_properties=status, body=value_body(answer))
            )
        feed.on_sendable(feed.link)

    def _describe(self, asked):
        if asked["operation"] == "put-token":
            return {}
        if (partitions := self.service.hubs.get(asked["name"])) is None:
            return None
        if "partition" not in asked:
            ids = Array(str, map(str, range(len(partitions))))
            return {"name": asked["name"], "created_at": Timestamp(0), "partition_ids": ids}
        count = len(partitions[int(asked["partition"])])
        return {
            "name": asked["name"],
            "partition": asked["partition"],
            "begin_sequence_number": 0 if count else -1,
            "last_enqueued_sequence_number": count - 1,
            "last_enqueued_offset": str((count - 1) * _OFFSET_STEP if count else -1),
            "last_enqueued_time_utc": Timestamp(0),
            "is_partition_empty": not count,
        }


def _start(source, events):
    (selector,) = source.filter.values()
    text = selector.value.decode() if isinstance(selector.value, bytes) else selector.value
    kind, inclusive, position = _SELECTOR.fullmatch(text).groups()
    if position == "@latest":
        return len(events)
    return max(0, int(position) // (_OFFSET_STEP if kind == "offset" else 1) + (not inclusive))


class _Feed(_Handler):
    def __init__(self, link, messages, position):
        self.link, self.messages, self.position = link, messages, position

    def on_sendable(self, link):
        while self.position < len(self.messages) and link.sendable:
            self.position += 1
            encoded = self.messages[self.position - 1].encode()
            link.send([(self.position.to_bytes(8), encoded)], settled=True)


class _Intake(_Handler):
    def __init__(self, service, hub, partition):
        self.service, self.hub, self.partition = service, hub, partition

    def on_transfers(self, link, transfers):
        for transfer in transfers:
            key = Message.decode(transfer.payload).annotations.get("x-opt-partition-key") or ""
            digest = zlib.crc32(key.encode() if isinstance(key, str) else key)
            partition = int(self.partition or digest % len(self.service.hubs[self.hub]))
            for encoded in split_batch(transfer.payload) if transfer.format else [transfer.payload]:
                self.service.append(self.hub, partition, Message.decode(encoded))
        link.settle([each.id for each in transfers if not each.settled], ACCEPTED)
