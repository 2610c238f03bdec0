"""A server as `trunkline apply` finds Azure: with the administration API, without our routes."""

import http.client
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_FEED = b'<feed xmlns="http://www.w3.org/2005/Atom"><title>Publicly Listed Services</title></feed>'


class AzureFront:
    """`changes` lists the requests that could change something. `refuses` may fail one of them."""

    def __init__(self, connection):
        self.changes = []
        self.refuses = lambda change: False
        front = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                status, body = front._answer(self, connection.port)
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_PUT = do_POST = do_DELETE = answer

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.connection_string = replace(connection, port=self._server.server_port).text()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request, port):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        path = request.path.partition("?")[0].lstrip("/")
        if path.startswith("$trunkline") or "HybridConnections" in path:
            return 200, _FEED  # Azure's answer for a path that is no entity
        if request.command != "GET":
            change = f"{request.command} {path}"
            if self.refuses(change):
                return 403, b"<Error><Code>403</Code><Detail>Quota exceeded.</Detail></Error>"
            self.changes.append(change)
        upstream = http.client.HTTPConnection("localhost", port, timeout=60)
        try:
            upstream.request(request.command, request.path, body, dict(request.headers))
            response = upstream.getresponse()
            return response.status, response.read()
        finally:
            upstream.close()
