import asyncio
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
from azure.servicebus import ServiceBusMessage

from tests.support import server as servers
from tests.support.operator import Operator
from tests.support.sdk import hasten_sdk
from tests.support.tap import Tap
from tests.support.waiting import DEADLINE_S
from trunkline.federation.migration import migration as rounds
from trunkline.remote.endpoint import Endpoint


def later(**span):
    return (datetime.now(UTC) + timedelta(**span)).replace(microsecond=0)


def body(message):
    return b"".join(message.body).decode()


class Side:
    """A namespace as applications see it, through Microsoft's SDK. `tap` is the way for a run."""

    def __init__(self, server, tap):
        self.server, self.tap = server, tap
        self.client, self.admin = server.client(retry_total=0), server.admin()
        self.operator = Operator(server)

    def receiver(self, path, **options):
        topic, _, subscription = path.partition("/Subscriptions/")
        options["socket_timeout"] = 0.02
        if subscription:
            return self.client.get_subscription_receiver(topic, subscription, **options)
        return self.client.get_queue_receiver(path, **options)

    def send(self, path, *bodies, **fields):
        with self.client.get_queue_sender(path) as sender:
            for each in bodies:
                sender.send_messages(ServiceBusMessage(each, **fields))

    def schedule(self, path, text, when, **fields):
        with self.client.get_queue_sender(path) as sender:
            return sender.schedule_messages(ServiceBusMessage(text, **fields), when)[0]

    def cancel(self, path, number):
        with self.client.get_queue_sender(path) as sender:
            sender.cancel_scheduled_messages(number)

    def settle(self, path, how, count=1, session_id=None, **arguments):
        """Receives the first messages, settles them so, and returns them."""
        taken = []
        with self.receiver(path, session_id=session_id) as receiver:
            while len(taken) < count:
                some = receiver.receive_messages(count - len(taken), max_wait_time=DEADLINE_S)
                assert some
                taken += some
            for message in taken:
                getattr(receiver, f"{how}_message")(message, **arguments)
        return taken

    def deferred(self, path, numbers, **options):
        with self.receiver(path, **options) as receiver:
            taken = receiver.receive_deferred_messages(numbers)
            for message in taken:
                receiver.complete_message(message)
        return taken

    def peek(self, path, **options):
        found = []
        with self.receiver(path, **options) as receiver:
            while page := receiver.peek_messages(
                250, sequence_number=found[-1].sequence_number + 1 if found else 1
            ):
                found += page
        return found

    def bodies(self, path, **options):
        return [body(each) for each in self.peek(path, **options)]

    def state(self, path, session):
        with self.receiver(path, session_id=session) as receiver:
            return receiver.session.get_state()

    def set_state(self, path, session, state):
        with self.receiver(path, session_id=session) as receiver:
            receiver.session.set_state(state)

    def change(self, path, **settings):
        self.operator.call("PATCH", "entity", entity=path, settings=settings)

    def clear(self):
        for name in self.operator.get("names")["names"]:
            if "/" not in name:
                self.operator.call("DELETE", "entity", entity=name)


@pytest.fixture(scope="package")
def two_servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("migration")
    with ExitStack() as stack:
        yield [stack.enter_context(servers.Server(folder / name)) for name in ("azure", "own")]


@pytest.fixture
def sides(two_servers, monkeypatch):
    hasten_sdk(monkeypatch.setattr)
    monkeypatch.setattr(servers, "MAY_FORK", True)
    one, other = two_servers
    with Tap(one.connection, as_azure=True) as front, Tap(other.connection) as tap:
        pair = Side(one, front), Side(other, tap)
        yield pair
    for side in pair:
        side.clear()


@pytest.fixture
def azure(sides):
    return sides[0]


@pytest.fixture
def own(sides):
    return sides[1]


@pytest.fixture
def migrate(azure, own, monkeypatch):
    """A whole run in this process, without its wait for quiet. `told` has its remarks."""
    monkeypatch.setattr(rounds, "QUIET_S", 0)
    monkeypatch.setattr(rounds, "PAUSE_S", 0.1)

    async def run():
        ends = [Endpoint.from_connection_string(side.tap.connection) for side in (azure, own)]
        migrate.running = migration = rounds.Migration(*ends, migrate.told.append)
        try:
            plan = await migration.plan()
            migrate.told += plan.remarks
            return await migration.carry_out(plan)
        finally:
            await migration.close()

    def migrate(whole=True):
        result = asyncio.run(run())
        assert bool(result.problems) != whole, result.problems
        return result

    migrate.told = []
    return migrate
