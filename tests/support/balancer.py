"""A load balancer that is not sticky: each HTTP request goes to the next connection in turn."""

import threading
from collections import Counter, deque
from contextlib import suppress
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Balancer:
    """Takes open `HTTPConnection`s. One that fails leaves the rotation."""

    def __init__(self, connections):
        self.served = Counter()  # by connection
        self._connections = deque(connections)
        self._mutex = threading.Lock()
        balancer = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
                reply, data = balancer._pass_on(self.command, self.path, body, self.headers)
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    self.send_header(name, value)
                with suppress(ConnectionError):  # the page was left
                    self.end_headers()
                    self.wfile.write(data)

            do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _pass_on(self, method, path, body, headers):
        with self._mutex:
            while True:
                connection = self._connections.popleft()
                with suppress(OSError, HTTPException):
                    connection.request(method, path, body, dict(headers))
                    reply = connection.getresponse()
                    data = reply.read()
                    self._connections.append(connection)
                    self.served[connection] += 1
                    return reply, data
