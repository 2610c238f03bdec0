"""A loopback TCP proxy that misbehaves on request.

    with Proxy(server.port) as proxy:
        client = connect(proxy.port)
        proxy.black_hole()   # or cut(), refuse(), drop_replies(), delay(0.05)
        proxy.heal()

It runs on a thread of its own, so it serves sync and async tests alike. Each method has taken
effect by the time it returns.
"""

import asyncio
import collections
import socket
import threading

HOST = "127.0.0.1"
DELAYED_BYTES_MAX = 32 * 1024 * 1024


class Proxy:
    def __init__(self, target_port, *, delay_s=0.0):
        self.target_port = target_port
        self.connections_accepted = 0
        self.bytes_dropped = 0
        self._delay_s = delay_s
        self._refusing = False
        self._dropping = set()  # of "requests" and "replies"
        self._reply_trigger = None
        self._pairs = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self._thread.start()
        listener = socket.create_server((HOST, 0), backlog=1024)
        self.port = listener.getsockname()[1]
        self._server = self._wait(
            self._loop.create_server(lambda: _Pair(self).client, sock=listener)
        )

    def route(self, connection_string):
        """The same connection string or URL, but through this proxy."""
        routed = connection_string.replace(f":{self.target_port}", f":{self.port}", 1)
        assert routed != connection_string, "it does not name the target's port"
        return routed

    def cut(self):
        """Resets the open connections. New ones are served."""
        self._call(lambda: self._abort(self._pairs))

    def refuse(self):
        """Resets the open connections, and each new one at once, until `heal`."""
        self._refusing = True
        self.cut()

    def black_hole(self):
        """Swallows every byte and every close, in both directions, until `heal`."""
        self._call(lambda: self._dropping.update(("requests", "replies")))

    def drop_replies(self, *, after=None):
        """Lets requests through and swallows what the target answers, until `heal`.

        With `after`, only the connection whose client next sends those bytes is affected, from
        then on: the way to lose the reply to one particular message.
        """
        if after is None:
            self._call(lambda: self._dropping.add("replies"))
        else:
            self._call(lambda: setattr(self, "_reply_trigger", after))

    def delay(self, seconds):
        """Holds bytes for this long in each direction, without limiting throughput."""
        self._delay_s = seconds

    def heal(self):
        """Ends all faults but the delay, and resets the connections that lost something."""

        def heal():
            self._refusing = False
            self._reply_trigger = None
            self._dropping.clear()
            self._abort(pair for pair in self._pairs if pair.damaged)

        self._call(heal)

    def close(self):
        if self._loop.is_closed():
            return
        self._call(self._server.close)
        self.cut()
        self._wait(asyncio.sleep(0))  # Aborted transports close their sockets on the next turn.
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @staticmethod
    def _abort(pairs):
        for pair in list(pairs):
            pair.abort()

    def _call(self, function):
        async def call():
            function()

        self._wait(call())

    def _wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


class _Pair:
    """A client's connection, and the one made to the target on its behalf."""

    def __init__(self, proxy):
        self.proxy = proxy
        self.client = _End(self, "requests")
        self.target = _End(self, "replies")
        self.client.other, self.target.other = self.target, self.client
        self.damaged = False
        self.replies_lost = False
        self._dialing = None

    def accepted(self):
        self.proxy.connections_accepted += 1
        self.proxy._pairs.add(self)
        if self.proxy._refusing:
            self.abort()
        else:
            self.client.transport.pause_reading()
            self._dialing = self.proxy._loop.create_task(self._dial())

    async def _dial(self):
        try:
            await self.proxy._loop.create_connection(
                lambda: self.target, HOST, self.proxy.target_port
            )
        except OSError:
            self.target.connection_lost(None)
        self.client.transport.resume_reading()

    def swallows(self, direction):
        lost = direction in self.proxy._dropping or (direction == "replies" and self.replies_lost)
        self.damaged |= lost
        return lost

    def abort(self):
        self.proxy._pairs.discard(self)
        if self._dialing:
            self._dialing.cancel()
        for end in (self.client, self.target):
            if end.transport:
                end.transport.abort()


class _End(asyncio.Protocol):
    """Reads one socket and writes to the other."""

    def __init__(self, pair, direction):
        self.pair = pair
        self.direction = direction
        self.transport = None
        self.other = None
        self._delayed = collections.deque()  # of (when due, bytes or None for the close)
        self._delayed_bytes = 0
        self._other_is_full = False
        self._tail = b""

    def connection_made(self, transport):
        self.transport = transport
        if self.direction == "requests":
            self.pair.accepted()

    def data_received(self, data):
        proxy = self.pair.proxy
        if self.direction == "requests" and (trigger := proxy._reply_trigger):
            recent = self._tail + data
            self._tail = recent[-len(trigger) :]
            if trigger in recent:
                proxy._reply_trigger = None
                self.pair.replies_lost = self.pair.damaged = True
        if self.pair.swallows(self.direction):
            proxy.bytes_dropped += len(data)
        else:
            self._pass_on(data)

    def connection_lost(self, exc):
        if not self.pair.swallows(self.direction):
            self._pass_on(None)

    def pause_writing(self):
        self.other._other_is_full = True
        self.other._throttle()

    def resume_writing(self):
        self.other._other_is_full = False
        self.other._throttle()

    def _pass_on(self, data):
        proxy = self.pair.proxy
        if not proxy._delay_s and not self._delayed:
            self._write(data)
            return
        if not self._delayed:
            proxy._loop.call_later(proxy._delay_s, self._release)
        self._delayed.append((proxy._loop.time() + proxy._delay_s, data))
        self._delayed_bytes += len(data or b"")
        self._throttle()

    def _release(self):
        loop = self.pair.proxy._loop
        while self._delayed and self._delayed[0][0] <= loop.time():
            _, data = self._delayed.popleft()
            self._delayed_bytes -= len(data or b"")
            self._write(data)
        if self._delayed:
            loop.call_at(self._delayed[0][0], self._release)
        self._throttle()

    def _write(self, data):
        transport = self.other.transport
        if transport is None or transport.is_closing():
            if data is None:
                self.pair.proxy._pairs.discard(self.pair)
        elif data is None:
            transport.close()
        else:
            transport.write(data)

    def _throttle(self):
        if self.transport is None:  # the target could not be reached
            return
        if self._other_is_full or self._delayed_bytes > DELAYED_BYTES_MAX:
            self.transport.pause_reading()
        else:
            self.transport.resume_reading()
