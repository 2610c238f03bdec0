"""moto's S3 server, from pip. It accepts any secret, so it proves nothing about signing."""

import http.client
import secrets
import sys

from tests.support.host import free_ports
from tests.support.loopback import LoopbackServer


class S3(LoopbackServer):
    def __init__(self):
        [self.port] = free_ports(1)
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", self.port]
        super().__init__(command, [self.port])

    def new_store(self, name=None):
        """Creates a bucket, and returns the arguments of `open_store` for it."""
        name = name or f"test-{secrets.token_hex(4)}"
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request("PUT", f"/{name}")
        assert connection.getresponse().status == 200
        connection.close()
        return f"s3://{name}", {
            "endpoint": f"http://127.0.0.1:{self.port}",
            "access_key_id": "test",
            "secret_access_key": "test",
            "region": "us-east-1",
        }
