"""Any node serves any client, and what is changed through one holds on all."""

import json
import socket
import ssl
from contextlib import suppress
from pathlib import Path

import pytest
from azure.servicebus import ServiceBusClient, ServiceBusMessage, ServiceBusSubQueue
from azure.servicebus.exceptions import ServiceBusAuthenticationError

from tests.support.cluster import Cluster, Node
from tests.support.server import run_trunkline
from tests.support.waiting import DEADLINE_S, wait_until
from trunkline.cluster import wire
from trunkline.cluster.tls import PeerTls, new_peer_key

pytestmark = pytest.mark.servers

LARGE = bytes(range(256)) * 8192
KEY = "a-key-that-the-operator-chose"


@pytest.fixture(scope="module")
def url(postgres):
    return postgres.new_database()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres, url):
    folder = tmp_path_factory.mktemp("cluster")
    with Cluster(folder, [url], "--payloads", folder / "payloads", size=2) as running:
        yield running
        assert "Traceback" not in running.logs()
        assert postgres.password not in running.logs()


def create_roomy_queue(admin, name):
    admin.update_queue(admin.create_queue(name), max_message_size_in_kilobytes=4096)


def refusal(folder, *args):
    done = run_trunkline("serve", "--data", folder, "--port", 0, *args)
    assert done.returncode == 1 and "TRUNKLINE_TRACEBACK" not in done.stderr, done.stderr
    return done.stderr


def test_a_queue_made_through_one_node_is_used_at_once_through_another(cluster, name):
    one, other = cluster.nodes
    with one.admin() as admin, one.client() as near, other.client(retry_total=0) as far:
        for queue in (f"{name}-{number}" for number in range(4)):  # one on each store
            create_roomy_queue(admin, queue)
            with far.get_queue_sender(queue) as sender:
                sender.send_messages(ServiceBusMessage(LARGE, application_properties={"n": 1}))
            with near.get_queue_receiver(queue) as receiver:
                (received,) = receiver.receive_messages(max_wait_time=DEADLINE_S)
                receiver.dead_letter_message(received, reason="why")
            dead = {"sub_queue": ServiceBusSubQueue.DEAD_LETTER, "receive_mode": "receiveanddelete"}
            with far.get_queue_receiver(queue, **dead) as receiver:
                (received,) = receiver.receive_messages(max_wait_time=DEADLINE_S)
            assert (b"".join(received.body), received.dead_letter_reason) == (LARGE, "why")


def test_a_key_holds_and_ends_at_once_on_all_nodes(cluster, name):
    one, other = cluster.nodes
    assert one.key == other.key
    with one.admin() as admin:
        admin.create_queue(name)
    made = one.run("key", "create", name, "--rights", "send").stdout.strip()

    def send():
        there = made.replace(f":{one.port}", f":{other.port}")
        with ServiceBusClient.from_connection_string(there, retry_total=0) as client:
            client.get_queue_sender(name).send_messages(ServiceBusMessage("m"))

    send()
    assert one.run("key", "delete", name).returncode == 0
    with pytest.raises(ServiceBusAuthenticationError):
        send()


def test_a_new_authority_reaches_all_nodes(cluster):
    one, other = (Path(node.ca_file) for node in cluster.nodes)
    old = one.read_bytes()
    assert other.read_bytes() == old
    assert cluster.nodes[0].run("reissue-certificates", "--hostname", "bus.test").returncode == 0
    wait_until(lambda: other.read_bytes() == one.read_bytes() != old)

    def is_served(node):
        with suppress(ssl.SSLError), socket.create_connection(("127.0.0.1", node.port)) as plain:
            context = ssl.create_default_context(cafile=one)
            with context.wrap_socket(plain, server_hostname="bus.test"):
                return True

    wait_until(lambda: all(map(is_served, cluster.nodes)), interval_s=0.2)


def test_status_shows_nodes_stores_and_owners(cluster, postgres):
    node = cluster.nodes[0]
    facts = json.loads(node.run("cluster", "status", "--json").stdout)
    assert sorted(each["state"] for each in facts["nodes"]) == ["reachable", "this node"]
    text = node.run("cluster", "status").stdout
    rows = [line.split() for line in text.splitlines()]
    for store in facts["stores"]:
        row = [store["store"], store["owner"], store["epoch"], store["partitions"], "available"]
        assert list(map(str, row)) in rows
    assert f"127.0.0.1:{postgres.port}/" in text and postgres.password not in text

    sender = node.run("key", "create", "status-reader", "--rights", "send").stdout.strip()
    env = {"TRUNKLINE_CONNECTION_STRING": sender}
    assert run_trunkline("cluster", "status", env=env).returncode == 1


@pytest.mark.parametrize("key", ["the cluster's", "another", "none"])
def test_only_a_holder_of_the_clusters_key_is_answered(cluster, postgres, url, tmp_path, key):
    if key == "the cluster's":
        query = (
            "SELECT encode(value, 'escape') FROM trunkline_catalogue.shared WHERE name = 'peer-key'"
        )
        context = PeerTls.load(
            postgres.sql(query, url.rpartition("/")[2]).encode(), tmp_path
        ).client
    elif key == "another":
        context = PeerTls.load(new_peer_key(), tmp_path).client
    else:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    node = cluster.nodes[0].status()["nodes"][0]
    host, port = node["address"].split(":")
    answer = b""
    with (
        socket.create_connection((host, int(port)), DEADLINE_S) as plain,
        suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(plain) as secure,
    ):
        writer = wire.FrameWriter(wire.PLAIN)
        writer.add(["hello", {"versions": {}}])
        secure.sendall(writer.take())
        answer = secure.recv(1000)
    assert (b"hello" in answer) == (key == "the cluster's")


def test_a_node_that_would_not_fit_is_refused(cluster, postgres, url, tmp_path):
    data, store = tmp_path / "data", f"--store={url}"
    assert "Give --payloads" in refusal(data, store)
    assert "not the store that the cluster" in refusal(data, store, "--payloads", tmp_path / "own")
    assert "created with 1 --store" in refusal(data, store, f"--store={postgres.new_database()}")
    wrong = refusal(data, store.replace(postgres.password, "wrong-secret"))
    assert "password authentication failed" in wrong and "wrong-secret" not in wrong


def test_a_lone_node(postgres, tmp_path, name):
    """It keeps its data and its rotated key over a restart."""
    urls = [postgres.new_database(), postgres.new_database()]
    with Node(tmp_path / "first", urls, env={"TRUNKLINE_KEY": KEY}) as node:
        assert node.key == KEY
        with node.admin() as admin:
            create_roomy_queue(admin, name)
        with node.client(retry_total=0) as client, client.get_queue_sender(name) as sender:
            sender.send_messages(ServiceBusMessage("small"))
        assert node.run("key", "rotate", "RootManageSharedAccessKey", "--revoke").returncode == 0

    assert "belongs to a node of a cluster" in refusal(node.folder)
    assert "The first --store must be" in refusal(
        node.folder, *(f"--store={u}" for u in urls[::-1])
    )
    with Node(tmp_path / "second", urls, env={"TRUNKLINE_KEY": KEY}) as node:
        assert node.key != KEY
        with node.client() as client, client.get_queue_receiver(name) as receiver:
            assert [str(each) for each in receiver.peek_messages(5)] == ["small"]
