"""A loopback proxy that reads what passes, to refuse it or to kill its sender just then."""

import contextlib
import re
import socket
import threading
import time
from dataclasses import replace

_OURS = re.compile(rb"trunkline:|x-trunkline|\$trunkline|%24trunkline|\$mirror")
_OFFERED = re.compile(rb"trunkline:(?=origins|positions|namespace-id)")
_TAIL_BYTES = 40


class Tap:
    """With `as_azure` it hides Trunkline's extensions, and cuts off whoever uses one."""

    def __init__(self, connection, as_azure=False):
        self.extensions_used = []
        self._port, self._as_azure = connection.port, as_azure
        self._trap = None
        self._mutex = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.connection = replace(connection, port=self._listener.getsockname()[1])
        self.connection_string = self.connection.text()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        assert not self.extensions_used

    def trap(self, marker, action=lambda: None, arrives=False):
        """The next request with these bytes gets no answer: `action` runs, and it is cut off."""
        sprung = threading.Event()
        self._trap = marker, action, arrives, sprung
        return sprung

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with (
            client,
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self._port)) as server,
        ):
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            muted = threading.Event()
            replies = threading.Thread(target=self._replies, args=(server, client, muted))
            replies.daemon = True
            replies.start()
            try:
                self._requests(client, server, muted)
            finally:
                _shut(client, server)
                replies.join()

    def _requests(self, client, server, muted):
        tail = b""
        while data := client.recv(1 << 18):
            recent, tail = tail + data, data[-_TAIL_BYTES:]
            if self._as_azure and (found := _OURS.search(recent)):
                self.extensions_used.append(recent[found.start() :][:80])
                return
            with self._mutex:
                trap = self._trap if self._trap and self._trap[0] in data else None
                self._trap = None if trap else self._trap
            if trap:
                _, action, arrives, sprung = trap
                muted.set()
                if arrives:
                    server.sendall(data)
                    time.sleep(0.2)
                action()
                sprung.set()
                return
            server.sendall(data)

    def _replies(self, server, client, muted):
        with contextlib.suppress(OSError):
            while data := server.recv(1 << 18):
                if not muted.is_set():
                    client.sendall(_OFFERED.sub(b"something:", data) if self._as_azure else data)
        _shut(client, server)


def _shut(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
