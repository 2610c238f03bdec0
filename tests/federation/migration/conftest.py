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
from trunkline.remote.topology import RemoteTopology
from trunkline.testing.sandbox import Sandbox

# A run without its pauses. Those for locks stay.
HURRIED = {
    f"trunkline.federation.migration.{name}": value
    for name, value in {
        "migration.QUIET_S": 0,
        "migration.PAUSE_S": 0.1,
        "entity._REST_S": 0,
        "carrier._IDLE_S": 0.2,
        "run.BUSY_PAUSE_S": 0.01,
        "run.CREDITS_PER_S": 10**6,
    }.items()
}


class Died(Exception):
    """Ends a run in this process."""


def later(**span):
    return (datetime.now(UTC) + timedelta(**span)).replace(microsecond=0)


def body(message):
    return b"".join(message.body).decode()


class Side:
    """A namespace as applications see it, through Microsoft's SDK. `tap` is the way for a run."""

    def __init__(self, server, tap):
        self.server, self.tap = server, tap
        self.client, self.admin = server.client(retry_total=0), server.admin()
        self.operator, self.kit = Operator(server), Sandbox(server.connection_string)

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


@pytest.fixture(scope="package")
def two_servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("migration")
    with ExitStack() as stack:
        both = [servers.Server(folder / name, "--testing") for name in ("azure", "own")]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(servers, "MAY_FORK", True)
            for each in both:
                stack.enter_context(each)
        yield both


@pytest.fixture
def sides(two_servers, monkeypatch):
    hasten_sdk(monkeypatch.setattr)
    monkeypatch.setattr(servers, "MAY_FORK", True)
    one, other = two_servers
    with Tap(one.connection, as_azure=True) as front, Tap(other.connection) as tap:
        pair = Side(one, front), Side(other, tap)
        yield pair
    for side in pair:
        side.kit.reset()


@pytest.fixture
def azure(sides):
    return sides[0]


@pytest.fixture
def own(sides):
    return sides[1]


@pytest.fixture
def advance(sides, monkeypatch):
    """Moves the clocks of both sides. An HTTP answer's date, which a run goes by, stays behind."""

    def advance(**span):
        for side in sides:
            side.kit.advance(**span)
        now_ms, ahead_ms = RemoteTopology.now_ms, timedelta(**span) // timedelta(milliseconds=1)
        monkeypatch.setattr(RemoteTopology, "now_ms", lambda self: now_ms(self) + ahead_ms)

    return advance


@pytest.fixture
def migrate(azure, own, monkeypatch):
    """A whole run in this process, in a hurry. `told` has its remarks."""
    for name, value in HURRIED.items():
        monkeypatch.setattr(name, value)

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
