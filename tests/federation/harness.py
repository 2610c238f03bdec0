"""A real `trunkline federate` process, and the official SDK's view of what it did."""

import re
import signal
import urllib.request
from pathlib import Path

from azure.servicebus import NEXT_AVAILABLE_SESSION, ServiceBusMessage
from prometheus_client.parser import text_string_to_metric_families

from tests.support.server import Process, run_trunkline
from tests.support.waiting import DEADLINE_S, wait_until


def write_file(folder, endpoints, tasks):
    """An endpoint is a Server, a connection string, or a table of TOML."""
    lines = ["[endpoints]"]
    for name, endpoint in endpoints.items():
        text = getattr(endpoint, "connection_string", endpoint)
        table = text if text.startswith("{") else f'{{ connection_string = "{text}" }}'
        lines.append(f"{name} = {table}")
    file = Path(folder, "federation.toml")
    file.write_text("\n".join([*lines, tasks]))
    return file


def like_azure(server):
    return f'{{ connection_string = "{server.connection_string}", extensions = false }}'


def federate(file, *args, **options):
    return run_trunkline("federate", file, *args, **options)


class Runner(Process):
    def __init__(self, file, name="runner", env=None):
        super().__init__(file.with_name(f"{name}.log"), env or {})
        self.file = file

    def __exit__(self, failure, *_):
        status = self.stop()
        print(self.log())
        assert failure or status in (0, -signal.SIGKILL)

    def start(self):
        earlier = self.log_file.stat().st_size if self.log_file.exists() else 0

        def served():
            return re.search(rb"metrics.served.* port=(\d+)", self.log_file.read_bytes()[earlier:])

        self.port = int(self._launch(["federate", self.file, "--metrics", 0], served)[1])
        return self

    def samples(self, metric, **labels):
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        return [
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"trunkline_federation_{metric}"
            and labels.items() <= sample.labels.items()
        ]

    def until(self, state, **labels):
        """Waits until every leg with those labels is in that state."""
        wait_until(lambda: set(self.samples("state", state=state, **labels)) == {1}, what=state)
        return self


def _split(path):
    path, dead, _ = path.partition("/$DeadLetterQueue")
    name, _, subscription = path.partition("/Subscriptions/")
    return name, subscription, "deadletter" if dead else None


def send(server, path, messages):
    messages = [ServiceBusMessage(each) if isinstance(each, str) else each for each in messages]
    with server.client() as client, client.get_queue_sender(path) as sender:
        sender.send_messages(messages)


def receiver(client, path, **options):
    name, subscription, sub_queue = _split(path)
    if subscription:
        return client.get_subscription_receiver(name, subscription, sub_queue=sub_queue, **options)
    return client.get_queue_receiver(name, sub_queue=sub_queue, **options)


def count(server, path):
    name, subscription, sub_queue = _split(path)
    with server.admin() as admin:
        if subscription:
            found = admin.get_subscription_runtime_properties(name, subscription)
        else:
            found = admin.get_queue_runtime_properties(name)
    return found.dead_letter_message_count if sub_queue else found.active_message_count


def until_count(server, path, wanted):
    wait_until(lambda: count(server, path) == wanted, what=f"{wanted} in {path}", interval_s=0.05)


def take(server, path, wanted, sessions=False):
    """Waits until `path` holds exactly that many messages, and then receives them."""
    until_count(server, path, wanted)
    taken = []
    options = {"session_id": NEXT_AVAILABLE_SESSION} if sessions else {}
    with server.client() as client:
        while len(taken) < wanted:
            with receiver(client, path, receive_mode="receiveanddelete", **options) as source:
                left = len(source.peek_messages(250)) if sessions else wanted - len(taken)
                while left:
                    batch = source.receive_messages(left, max_wait_time=DEADLINE_S)
                    assert batch, f"{path} gave only {len(taken)} of {wanted}"
                    taken += batch
                    left -= len(batch)
    return taken


def settle(server, path, wanted, how, **options):
    """Receives that many messages under a lock, and gives each to the receiver's method `how`."""
    with server.client() as client, receiver(client, path) as source:
        for _ in range(wanted):
            (message,) = source.receive_messages(1, max_wait_time=DEADLINE_S)
            getattr(source, how)(message, **options)


def bodies(messages):
    return [str(message) for message in messages]


def properties(message):
    return {
        name.decode(): value.decode() if isinstance(value, bytes) else value
        for name, value in (message.application_properties or {}).items()
    }


def by_session(messages):
    sessions = {}
    for message in messages:
        sessions.setdefault(message.session_id, []).append(str(message))
    return sessions
