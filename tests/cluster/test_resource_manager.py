"""Resource Manager behind a load balancer, or behind workers: no process keeps anything."""

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.exceptions import ServiceBusError

from tests.gateway.resource_manager.test_tokens import client
from tests.support.cluster import Cluster
from tests.support.resource_manager import GROUP, MESSAGING, Manager, Refused, port_option
from tests.support.server import Server, run_trunkline
from tests.support.waiting import wait_until
from tests.support.workers import Workers

pytestmark = pytest.mark.servers


def test_nodes_share_tokens_and_the_inventory(postgres, tmp_path):
    database = postgres.new_database()
    cluster = Cluster(tmp_path, [database])
    *managing, plain = cluster.nodes
    ports = []
    for node in managing:
        port, option = port_option()
        ports.append(port)
        node.serve_args.append(option)
    with (
        cluster,
        Manager(ports[0], plain.ca_file, plain.key) as one,
        Manager(ports[1], plain.ca_file, plain.key) as other,
    ):
        other.token = one.token
        one.create_namespace()
        other.put("queues/orders", lockDuration="PT0M30S")
        assert one.properties("queues/orders")["lockDuration"] == "PT0M30S"
        assert other.get(GROUP)["tags"] == {"team": "shop"}

        secret = one.add_key("authorizationRules/app", "Manage")
        token = other.sign_in("app", secret)
        with (
            other.credential("app", secret) as credential,
            client(plain, credential) as connected,
            connected.get_queue_sender("orders") as sender,
        ):
            sender.send_messages(ServiceBusMessage("by a node that has no such port"))
            one.delete("authorizationRules/app")
            with pytest.raises(ServiceBusError):
                wait_until(lambda: sender.send_messages(ServiceBusMessage("until it has heard")))
        with pytest.raises(Refused, match="401"):
            wait_until(lambda: not other.get(GROUP, token=token))
        run_trunkline("backup", tmp_path / "backup", "--store", database, check=True)

    restored = "--store", postgres.new_database()
    run_trunkline("restore", tmp_path / "backup", *restored, check=True)
    with (
        Server(tmp_path / "new", *restored, option) as server,
        Manager(port, server.ca_file, server.key) as manager,
    ):
        assert manager.properties("queues/orders")["lockDuration"] == "PT0M30S"


def test_every_worker_answers_and_takes_its_tokens(tmp_path):
    port, option = port_option()
    with Workers(tmp_path / "data", 2, option) as server:
        assert {each["worker"] for each in server.events("resource_manager.opened")} == {0, 1}
        with Manager(port, server.ca_file, server.key) as manager:
            manager.create_namespace()
            secret = manager.add_key("authorizationRules/app", "Manage")
            token = f"Bearer {manager.sign_in('app', secret, MESSAGING)}"
            for position in range(2):
                manager.session.close()
                with server.steered_to(position):
                    manager.put(f"queues/q{position}")
            with server.lines() as lines:
                assert [each[0].call("GET", "login", token)[0] for each in lines] == [200, 200]
                manager.delete("authorizationRules/app")
                wait_until(
                    lambda: all(each[0].call("GET", "login", token)[0] == 401 for each in lines)
                )
            assert manager.names("queues") == ["q0", "q1"]
