"""TCP in memory: ordered bytes that are delayed, split, held up, dropped or cut off."""

import asyncio
from types import SimpleNamespace
from zlib import crc32

from tests.simulation.loop import current_process


class Network:
    def __init__(self, loop, random):
        self.loop = loop
        self.random = random
        self.ends = {}  # those that are open, oldest first
        self.checksum = 0  # of every byte sent, to show that a replay is exact
        self._delay_s = random.choice([0.0005, 0.005, 0.03])
        self._listeners = {}

    def delay_s(self):
        return self._delay_s * self.random.expovariate(1)

    def listen(self, make_protocol, address):
        self._listeners[address] = (current_process(), make_protocol)
        return SimpleNamespace(close=lambda: self._listeners.pop(address, None))

    async def connect(self, make_protocol, address):
        await asyncio.sleep(self.delay_s())
        server, make_server_protocol = self._listeners.get(address, (None, None))
        if server is None or not server.alive:
            raise ConnectionRefusedError("Connect call failed")
        near, far = (
            End(self, current_process(), make_protocol),
            End(self, server, make_server_protocol),
        )
        near.peer, far.peer = far, near
        server.call_at(self.loop.time(), far.open)
        near.open()
        return near, near.protocol

    def ends_of(self, process):
        return [end for end in self.ends if end.process is process]


class End(asyncio.Transport):
    def __init__(self, network, process, make_protocol):
        super().__init__()
        self.process = process
        self.peer = None
        self.protocol = None
        self.muted = False  # what it writes is lost, though it still hears
        self._network = network
        self._make_protocol = make_protocol
        self._closing = False
        self._arrival_s = 0.0  # of the last thing that it sent
        network.ends[self] = None

    def open(self):
        """A process that was held up may hear bytes before its turn to accept has come."""
        if self.protocol is None:
            self.protocol = self._make_protocol()
            self.protocol.connection_made(self)

    def hold_up(self, duration_s):
        self._arrival_s = max(self._arrival_s, self._network.loop.time() + duration_s)

    def write(self, data):
        network = self._network
        if self._closing or self.muted:
            return
        network.checksum = crc32(data, network.checksum)
        if len(data) > 1 and network.random.random() < 0.1:
            at = network.random.randrange(1, len(data))
            self._send(self.peer._receive, data[:at])
            data = data[at:]
        self._send(self.peer._receive, data)

    def close(self):
        """What is on the way to this end is lost. What it has sent still arrives."""
        if not self._closing:
            self._closing = True
            del self._network.ends[self]
            self._send(self.peer.close)
            self.process.call_at(self._network.loop.time(), self._lose)

    abort = close

    def is_closing(self):
        return self._closing

    def set_protocol(self, protocol):
        self.protocol = protocol

    def _send(self, callback, *args):
        network = self._network
        self._arrival_s = max(self._arrival_s, network.loop.time() + network.delay_s())
        self.peer.process.call_at(self._arrival_s, callback, *args)

    def _receive(self, data):
        if not self._closing:
            self.open()
            self.protocol.data_received(data)

    def _lose(self):
        self.open()
        self.protocol.connection_lost(None)
