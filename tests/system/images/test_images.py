"""Both images, built and started. Needs root, and .ci/install/images.sh.

Each program that starts Microsoft's emulator has a test here that does what its source does: the
same variables, file, ports, wait and connection string. The programs need a container engine, so
they are not run themselves.
"""

import http.client
import json
import re
from contextlib import closing

import pytest
import yaml
from azure.servicebus import ServiceBusClient, ServiceBusMessage
from azure.servicebus.exceptions import ServiceBusAuthenticationError

from tests.system.images.containers import ROOT, Buildah, Container
from tests.system.packaging.wheels import compiled_wheel
from trunkline.servicebus.connection_string import ConnectionString

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

EMULATOR, SERVER = "trunkline-emulator", "trunkline"
FOLDER = "/ServiceBus_Emulator/ConfigFiles"
FILE = f"{FOLDER}/Config.json"
KEY = "SharedAccessKeyName=RootManageSharedAccessKey;SharedAccessKey=SAS_KEY_VALUE"
SQL = {"ACCEPT_EULA": "Y", "SQL_SERVER": "mssql", "MSSQL_SA_PASSWORD": "Not-a-real-1"}
TESTCONTAINERS = SQL | {"SQL_WAIT_INTERVAL": "0"}


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    buildah = Buildah(tmp_path_factory.mktemp("images"))
    try:
        buildah.build_both(compiled_wheel(buildah.folder / "wheel"))
        yield buildah
    finally:
        buildah("rm", "--all")
        buildah("rmi", "--all", "--force")


@pytest.fixture
def config(tmp_path):
    return write_config(tmp_path, Name="sbemulatorns", Queues=[{"Name": "orders"}], Topics=[])


def write_config(folder, **namespace):
    file = folder / "Config.json"
    document = {"UserConfig": {"Namespaces": [namespace], "Logging": {"Type": "File"}}}
    file.write_text(json.dumps(document))
    file.chmod(0o644)
    return file


def connection(port):
    return f"Endpoint=sb://localhost:{port};{KEY};UseDevelopmentEmulator=true;"


def request(port, method, path, body=None, headers=None):
    """The status and body. While nothing listens, a published port accepts and then closes."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as client:
        try:
            client.request(method, path, body, headers or {})
            response = client.getresponse()
        except ConnectionError:
            return None, b""
        return response.status, response.read()


def wait_for_health(container, port):
    container.wait_for(lambda: request(port, "GET", "/health")[0] == 200)


def check_a_message_passes(text, queue):
    """Without retries: once the wait is over, the entities must be there."""
    with ServiceBusClient.from_connection_string(text, retry_total=0) as client:
        client.get_queue_sender(queue).send_messages(ServiceBusMessage("hello"))
        receiver = client.get_queue_receiver(queue, max_wait_time=60)
        message = next(receiver)
        assert str(message) == "hello"
        receiver.complete_message(message)


def test_microsofts_compose_file(buildah, config):
    variables = SQL | {"SQL_WAIT_INTERVAL": "", "EMULATOR_HTTP_PORT": "5301"}
    with Container(buildah, EMULATOR, variables=variables, mounts={config: FILE}) as bus:
        health = bus.publish(5301)
        wait_for_health(bus, health)
        assert json.loads(request(health, "GET", "/health")[1])["status"] == "healthy"
        check_a_message_passes(connection(bus.publish(5672)), "orders")
        assert bus.is_healthy()
        assert bus.stop() == 0
        assert not bus.is_healthy()


def test_testcontainers_for_java(buildah, config):
    with Container(buildah, EMULATOR, variables=TESTCONTAINERS, copies={config: FILE}) as bus:
        bus.wait_for(lambda: re.search(".*Emulator Service is Successfully Up!.*\n", bus.log()))
        check_a_message_passes(connection(bus.publish(5672)), "orders")


def test_testcontainers_for_dotnet_which_needs_no_file_and_administers_over_http(buildah):
    with Container(buildah, EMULATOR, variables=TESTCONTAINERS) as bus:
        amqp, web = bus.publish(5672), bus.publish(5300)
        wait_for_health(bus, web)
        text = f"Endpoint=amqp://127.0.0.1:{amqp}/;{KEY};UseDevelopmentEmulator=true"
        check_a_message_passes(text, "queue.1")

        token = ConnectionString.parse(connection(web)).token("", 2**32)
        path = "/topic.1/subscriptions?api-version=2021-05"
        status, feed = request(web, "GET", path, headers={"Authorization": token})
        assert status == 200
        assert set(re.findall(rb">subscription\.(\d)<", feed)) == {b"1", b"2", b"3", b"4"}


def test_testcontainers_for_go_and_node(buildah, config):
    """Go's also looks for the ports from inside, with the image's shell."""
    with Container(buildah, EMULATOR, variables=TESTCONTAINERS, copies={config: FILE}) as bus:
        wait_for_health(bus, bus.publish(5300))
        for port in (5672, 5300):
            look = f"cat /proc/net/tcp* | awk '{{print $2}}' | grep -i :{port:04x}"
            assert bus.execute("/bin/sh", "-c", look).returncode == 0
        check_a_message_passes(connection(bus.publish(5672)), "orders")


def test_aspire_which_names_the_namespace_after_its_resource(buildah, tmp_path):
    queues = [{"Name": "orders", "Properties": {}}]
    file = write_config(tmp_path, Name="ServiceBus", Queues=queues, Topics=[])
    variables = SQL | {"SQL_SERVER": "ServiceBus-mssql:1433"}
    with Container(buildah, EMULATOR, variables=variables, copies={file: f"{FOLDER}/"}) as bus:
        wait_for_health(bus, bus.publish(5300))
        check_a_message_passes(connection(bus.publish(5672)) + "EntityPath=orders", "orders")


def test_our_compose_file_which_has_no_sql_server(buildah):
    folder = ROOT / "deploy/emulator"
    (service,) = yaml.safe_load((folder / "compose.yaml").read_text())["services"].values()
    source, target = re.fullmatch(r"\$\{\w+:-(.+)\}:(.+)", service["volumes"][0]).groups()
    published = {port.rpartition(":")[2] + "/tcp" for port in service["ports"]}
    assert published == set(buildah.settings(service["image"])["ExposedPorts"])

    with Container(buildah, service["image"], mounts={folder / source: target}) as bus:
        wait_for_health(bus, bus.publish(5300))
        assert bus.execute("trunkline", "send", "queue.1", "hello").returncode == 0
        assert "hello" in bus.execute("trunkline", "receive", "queue.1").stdout


def test_a_bad_file_stops_the_emulator_with_the_reason(buildah, config):
    config.write_text('{"UserConfig": {"Namespaces": []}}')
    with Container(buildah, EMULATOR, mounts={config: FILE}) as bus:
        assert bus.wait() == 1
        assert f"trunkline: {FILE}: " in bus.log()


def test_the_server_started_as_the_emulator_keeps_a_key_of_its_own(buildah, config):
    variables = TESTCONTAINERS | {"EMULATOR_HTTP_PORT": "5300"}
    options = {"variables": variables, "mounts": {config: FILE}}
    with Container(buildah, SERVER, "--allow-plain-text", **options) as bus:
        port = bus.publish(5672)
        wait_for_health(bus, port)
        with pytest.raises(ServiceBusAuthenticationError):
            check_a_message_passes(connection(port), "orders")
        assert "Emulator Service" not in bus.log()


def test_the_server_refuses_the_public_key(buildah):
    with Container(buildah, SERVER, variables={"TRUNKLINE_KEY": "SAS_KEY_VALUE"}) as bus:
        assert bus.wait() == 1
        assert "the emulator's public key" in bus.log()


def test_the_server_is_not_root_and_keeps_a_message_through_a_restart(buildah):
    assert list(buildah.settings(SERVER)["Volumes"]) == ["/data"]
    with Container(buildah, SERVER) as bus:
        bus.wait_for(bus.is_healthy)
        assert bus.execute("stat", "-c", "%u", "/data/ca.pem").stdout == "10001\n"
        assert request(bus.publish(5672), "GET", "/orders")[0] == 403  # plain text, from outside
        for command in (["queue", "create", "orders"], ["send", "orders", "hello"]):
            assert bus.execute("trunkline", *command).returncode == 0

        assert bus.stop() == 0
        bus.start()
        wait_for_health(bus, bus.publish(5671))
        assert "hello" in bus.execute("trunkline", "receive", "orders").stdout
