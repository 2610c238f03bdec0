"""Other tests trust the proxy's faults, so each is shown to happen."""

import socket
import socketserver
import threading
import time

import pytest

from tests.support.proxy import Proxy


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.server.heard.append(data)
            self.request.sendall(data)


@pytest.fixture
def echo():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        server.heard = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def proxy(echo):
    with Proxy(echo.server_address[1]) as proxy:
        yield proxy


def dial(proxy):
    return socket.create_connection(("127.0.0.1", proxy.port), timeout=30)


def ask(connection, data=b"hello"):
    try:
        connection.sendall(data)
        return connection.recv(len(data), socket.MSG_WAITALL)
    except ConnectionError:
        return b""


def await_dropped(proxy):
    while not proxy.bytes_dropped:
        time.sleep(0.01)


def test_refuses_until_healed(proxy):
    with dial(proxy) as old:
        assert ask(old) == b"hello"
        proxy.refuse()
        assert ask(old) == b""
    with dial(proxy) as refused:
        assert ask(refused) == b""
    proxy.heal()
    with dial(proxy) as new:
        assert ask(new) == b"hello"


def test_black_hole_passes_nothing(proxy, echo):
    proxy.black_hole()
    with dial(proxy) as connection:
        connection.sendall(b"lost")
        await_dropped(proxy)
        proxy.heal()
        assert ask(connection) == b""
    assert echo.heard == []


def test_drops_the_reply_to_one_request(proxy, echo):
    proxy.drop_replies(after=b"second")
    with dial(proxy) as connection, dial(proxy) as bystander:
        assert ask(connection, b"first") == b"first"
        connection.sendall(b"second")
        await_dropped(proxy)
        assert ask(bystander, b"third") == b"third"
    assert echo.heard == [b"first", b"second", b"third"]


def test_delays_each_direction(proxy):
    proxy.delay(0.05)
    with dial(proxy) as connection:
        start = time.monotonic()
        assert ask(connection) == b"hello"
        assert time.monotonic() - start >= 0.1
