"""JMS and plain AMQP clients: on one server, on partitions, on workers and across a cluster."""

from contextlib import ExitStack

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.amqp import AmqpAnnotatedMessage

from tests.support.cluster import Cluster
from tests.support.operator import Operator
from tests.support.postgres import Postgres
from tests.support.server import Server
from tests.support.waiting import wait_until
from tests.system.interop.jms.jvm import HERE, STANDARD, Jvm
from tests.system.interop.programs import node_modules, run

pytestmark = pytest.mark.servers

PARTICULAR = [
    "temporaryEntitiesAreTheConnectionsOwn",
    "nothingIsMadeOnFirstUse",
    "largeMessages",
    "aSharedSubscriptionInUseStaysAsItIs",
    "aTransactionKeepsWhatItsMessagesSay",
    "aSessionGoesOnAfterACommitIsRefused",
    "whatIsAlwaysRolledBackIsDeadLettered",
]
# Microsoft's library dials only port 5671, so its server has a loopback address to itself.
OWN_ADDRESS = "127.0.17.1"


class Bus:
    def __init__(self, jvm, here, there=None, keeps_order=True):
        self.jvm, self.here, self.there = jvm, here, there or here
        self.keeps_order = keeps_order
        self.api = Operator(self.there)
        self.urls = [f"amqp://127.0.0.1:{each.port}" for each in (self.here, self.there)]
        self.login = [here.connection.key_name, here.key]

    def create(self, name):
        self.api.create(f"{name}-topic", "topic")
        return [self.api.create(f"{name}{suffix}") for suffix in ("", "-second", "-third")]

    def play(self, scenario, name):
        self.jvm.play(scenario, name, *self.urls, self.keeps_order, *self.login)

    def await_empty(self, queues):
        wait_until(lambda: not any(self.api.search(queue) for queue in queues))


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("microsoft") / "data"
    with Server(folder, "--host", OWN_ADDRESS, "--hostname", OWN_ADDRESS, port=5671) as server:
        yield server


@pytest.fixture(scope="module")
def jvm(tmp_path_factory, empty):
    with Jvm(tmp_path_factory.mktemp("jvm"), empty.ca_file) as running:
        yield running


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture(scope="module", params=["single", "partitioned", "workers", "cluster"])
def bus(request, jvm, tmp_path_factory):
    folder, keeps_order = tmp_path_factory.mktemp(request.param), request.param == "single"
    options = [] if keeps_order else ["--partitions", 4]
    if request.param == "workers":
        options += ["--workers", 2]
    with ExitStack() as stack:
        if request.param == "cluster":
            urls = [request.getfixturevalue("postgres").new_database()]
            nodes = stack.enter_context(Cluster(folder, urls, *options, size=2)).nodes
        else:
            nodes = [stack.enter_context(Server(folder / "data", *options))]
        yield Bus(jvm, nodes[0], nodes[-1], keeps_order)
        assert "Traceback" not in "".join(node.log() for node in nodes)


@pytest.mark.parametrize(
    "scenario",
    [*(f"Standard.{each}" for each in STANDARD), *(f"Particular.{each}" for each in PARTICULAR)],
)
def test_qpid_jms(bus, scenario, name):
    queues = bus.create(name)
    bus.play(scenario, name)
    bus.await_empty(queues)


def test_a_commit_that_fails_does_nothing(bus, name):
    *_, third = bus.create(name)
    bus.play("Particular.beginATransaction", name)
    with bus.there.admin() as admin:
        admin.delete_queue(third)
    bus.play("Particular.failToCommit", name)


@pytest.mark.parametrize("client", ["proton", "rhea"])
def test_a_plain_client_browses_selects_and_has_a_dynamic_address(bus, client, name):
    if client == "proton":
        command = ["/usr/bin/python3", HERE / "by_proton.py"]
    else:
        command = ["node", node_modules().with_name("rhea.js")]
    assert run(*command, bus.urls[0], *bus.login, bus.api.create(name)) == "passed\n"
    bus.await_empty([name])


def test_the_group_is_the_session(jvm, server, name):
    bus = Bus(jvm, server)
    bus.api.create(name, requires_session=True)
    bus.play("Particular.theGroupIsTheSession", name)
    with server.client() as client, client.get_queue_receiver(name, session_id="group") as receiver:
        assert receiver.receive_messages(max_wait_time=20)[0].body == b"m"


def test_an_sdk_and_jms_read_each_others_messages(jvm, server, name):
    bus = Bus(jvm, server)
    _, second, _ = bus.create(name)
    bus.play("Particular.sendEveryType", name)
    with server.client() as client, client.get_queue_receiver(name) as receiver:
        text, data, mapping, stream, serialized = receiver.peek_messages(5)
        assert (text.body, text.subject, text.correlation_id) == (b"text", "invoice", "order-1")
        assert text.application_properties == {b"n": 7}
        assert (list(data.body), mapping.body, list(stream.body)) == ([b"\1\2"], {b"a": 1}, [[1]])
        headers = {"subject": "invoice", "correlation_id": "order-1"}
        client.get_queue_sender(second).send_messages(
            [
                ServiceBusMessage(
                    "text", content_type="text/plain", application_properties={"n": 7}, **headers
                ),
                ServiceBusMessage(b"\1\2"),
                AmqpAnnotatedMessage(value_body={"a": 1}),
                AmqpAnnotatedMessage(sequence_body=[1]),
                ServiceBusMessage(b"".join(serialized.body), content_type=serialized.content_type),
            ]
        )
    bus.play("Particular.receiveEveryType", name)


def test_what_is_temporary_ends_when_its_node_is_killed(jvm, postgres, tmp_path, name):
    url = postgres.new_database()

    def entity_count():
        return int(
            postgres.sql(
                "SELECT count(*) FROM trunkline_catalogue.entities", url.rpartition("/")[2]
            )
        )

    with Cluster(tmp_path, [url], size=2) as cluster:
        bus = Bus(jvm, *cluster.nodes)
        bus.create(name)
        lasting = entity_count()
        bus.play("Particular.leaveTemporaryEntities", name)
        assert entity_count() == lasting + 3
        bus.here.kill()
        cluster.settle([bus.there])
        wait_until(lambda: entity_count() == lasting, interval_s=0.5)
        bus.play("Particular.theyHaveGone", name)


def test_microsofts_library_needs_only_the_connection_string(jvm, empty, name):
    printed = empty.run("connection-string", check=True).stdout.strip()
    assert printed.endswith(";UseDevelopmentEmulator=true")
    jvm.play("Microsoft.library", name, printed)
    assert "audit$$D" in empty.run("topic", "subscription", "list", "events", check=True).stdout


def test_so_does_a_spring_boot_application(jvm, empty, name):
    jvm.play("Microsoft.spring", name, empty.run("connection-string", check=True).stdout.strip())
    assert "Traceback" not in empty.log()
