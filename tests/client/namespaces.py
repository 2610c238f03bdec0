"""Real namespaces, each behind a proxy that can fail."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from tests.support.proxy import Proxy
from tests.support.server import Server

# The SDK opens and closes a link in steps of its socket timeout.
BRISK = {"socket_timeout": 0.02}


class Namespace:
    def __init__(self, server, proxy):
        self.server, self.proxy = server, proxy
        self.connection_string = proxy.route(server.connection_string)

    def create_queue(self, name, **settings):
        with self.server.admin() as admin:
            admin.create_queue(name, **{"lock_duration": timedelta(seconds=30)} | settings)

    def send(self, queue, message):
        """Past the proxy."""
        with self.server.client().get_queue_sender(queue, keep_alive=0, **BRISK) as sender:
            sender.send_messages(message)

    def count(self, queue):
        with self.server.admin() as admin:
            return admin.get_queue_runtime_properties(queue).total_message_count

    def peek(self, queue):
        """Every message in the queue, read past the proxy."""
        messages = []
        receiver = self.server.client().get_queue_receiver(queue, **BRISK)
        while page := receiver.peek_messages(250):
            messages += page
        threading.Thread(target=receiver.close, daemon=True).start()  # It takes a second.
        return messages

    def ids(self, queue):
        return [message.message_id for message in self.peek(queue)]


@contextlib.contextmanager
def two_namespaces(folder):
    servers = [Server(folder / "a"), Server(folder / "b")]
    with contextlib.ExitStack() as stack:
        for server in servers:
            stack.callback(server.stop)
        with ThreadPoolExecutor() as pool:
            list(pool.map(Server.start, servers))
        yield [Namespace(server, stack.enter_context(Proxy(server.port))) for server in servers]
