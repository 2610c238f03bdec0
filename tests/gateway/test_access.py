"""Nothing is read or changed without a valid token, on any protocol, as Microsoft's SDK sees it."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import pytest
import requests
from azure.core.credentials import AccessToken
from azure.core.exceptions import ClientAuthenticationError
from azure.servicebus import ServiceBusClient, ServiceBusMessage, TransportType
from azure.servicebus._pyamqp import ReceiveClient, SendClient
from azure.servicebus._pyamqp.authentication import SASLPlainAuth
from azure.servicebus._pyamqp.error import AMQPException, TokenAuthFailure
from azure.servicebus._pyamqp.message import Message
from azure.servicebus._pyamqp.sasl import SASLAnonymousCredential
from azure.servicebus.exceptions import (
    ServiceBusAuthenticationError,
    ServiceBusAuthorizationError,
    ServiceBusError,
)
from azure.servicebus.management import ServiceBusAdministrationClient

from tests.support.actor import TESTER
from tests.support.issuer import AUDIENCE, Issuer
from tests.support.server import Server
from tests.support.waiting import wait_until
from trunkline.model.clock import Clock
from trunkline.server.config.settings import Settings
from trunkline.server.node import run_node
from trunkline.servicebus.connection_string import ConnectionString
from trunkline.servicebus.entities import EntityDescription, Kind, Right
from trunkline.servicebus.sas import make_token

REFUSED = (ServiceBusAuthenticationError, ServiceBusAuthorizationError)
TRANSPORTS = ["amqp", "amqps", "ws", "wss"]
NO_CBS = SimpleNamespace(auth_type="none", sasl=SASLAnonymousCredential())


class Credential:
    """Hands over a token as it is, and claims that it is fresh, so that the server must judge."""

    def __init__(self, token):
        self.token = token

    def get_token(self, *_, **__):
        return AccessToken(self.token, int(time.time()) + 10 * 3600)


def client(port, ca_file, token, transport="amqp"):
    options = {"retry_total": 0, "use_tls": transport in ("amqps", "wss")}
    if transport != "amqp":
        options |= {
            "custom_endpoint_address": f"sb://localhost:{port}",
            "connection_verify": str(ca_file),
            "transport_type": TransportType[
                "Amqp" if transport == "amqps" else "AmqpOverWebsocket"
            ],
        }
    return ServiceBusClient(f"localhost:{port}", Credential(token), **options)


def bad_tokens(server, queue):
    connection, later_s = server.connection, int(time.time()) + 3600
    return {
        "garbage": "let me in",
        "wrong key": replace(connection, key="x" * 44).token(queue, later_s),
        "wrong key name": replace(connection, key_name="nobody").token(queue, later_s),
        "the emulator's key": replace(connection, key="SAS_KEY_VALUE").token(queue, later_s),
        "expired": server.token(queue, life_s=-5),
        "another entity's": server.token(f"{queue}-other"),
        "a prefix of the name": server.token(queue[:-1]),
        "unsigned JWT": "eyJhbGciOiJub25lIn0.eyJleHAiOjQxMDI0NDQ4MDB9.",
    }


@pytest.fixture
def queue(server, name):
    """A queue with one message, which must be all that it holds, untouched, after the test."""
    with server.admin() as admin, server.client() as owner:
        admin.create_queue(name)
        admin.create_queue(f"{name}-other")
        with owner.get_queue_sender(name) as sender:
            sender.send_messages(ServiceBusMessage("secret"))
        yield name
        with owner.get_queue_receiver(name) as receiver:
            [kept] = receiver.peek_messages(10)
            assert (str(kept), kept.delivery_count) == ("secret", 0)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_bad_tokens_are_refused_over_amqp(server, queue, transport):
    def send(stranger):
        stranger.get_queue_sender(queue).send_messages(ServiceBusMessage("x"))

    def receive(stranger):
        stranger.get_queue_receiver(queue).receive_messages(max_wait_time=30)

    def is_refused(token, act):
        with (
            client(server.port, server.ca_file, token, transport) as stranger,
            pytest.raises(ServiceBusError) as raised,
        ):
            act(stranger)
        # With a custom endpoint, the SDK calls a refused token a connection error.
        cause = raised.value.inner_exception
        assert isinstance(raised.value, REFUSED) or isinstance(cause, TokenAuthFailure), token

    attempts = list(product(bad_tokens(server, queue).values(), [send, receive]))
    with ThreadPoolExecutor(len(attempts)) as threads:  # the SDK spends its time asleep
        list(threads.map(lambda attempt: is_refused(*attempt), attempts))
    with client(server.port, server.ca_file, server.token(queue), transport) as friend:
        assert len(friend.get_queue_receiver(queue).peek_messages()) == 1


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_bad_tokens_are_refused_over_http(server, queue, scheme):
    def status(method, path, token):
        url = f"{scheme}://localhost:{server.port}/{path}"
        headers = {"Authorization": token}
        return requests.request(method, url, headers=headers, verify=server.ca_file).status_code

    for kind, token in {"none": None, **bad_tokens(server, queue)}.items():
        for method, path in [
            ("POST", f"{queue}/messages"),
            ("POST", f"{queue}/messages/head?timeout=1"),
            ("DELETE", f"{queue}/messages/head?timeout=1"),
            ("GET", f"{queue}?api-version=2021-05"),
            ("PUT", f"{queue}?api-version=2021-05"),
            ("DELETE", f"{queue}?api-version=2021-05"),
            ("GET", "$Resources/Queues?api-version=2021-05"),
            ("GET", "no-such-queue"),
        ]:
            assert status(method, path, token) == 401, (kind, method, path)
    assert status("GET", f"{queue}?api-version=2021-05", server.token(queue)) == 200


@contextmanager
def bare(kind, port, address, auth, transport="amqp", ca_file=None):
    """The SDK's AMQP engine alone, which can do without $cbs."""
    options = {"auth": auth, "use_tls": transport in ("amqps", "wss")}
    if transport != "amqp":
        websocket = transport != "amqps"
        options |= {
            "custom_endpoint_address": f"sb://localhost:{port}/$servicebus/websocket",
            "connection_verify": ca_file,
            "transport_type": TransportType["AmqpOverWebsocket" if websocket else "Amqp"],
        }
    engine = kind(f"localhost:{port}", address, **options)
    try:
        yield engine
    finally:
        engine.close()


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_link_without_cbs_is_refused(server, queue, transport):
    def attached(kind, address):
        return bare(kind, server.port, address, NO_CBS, transport, server.ca_file)

    # An entity that is missing gets the same answer, so that names cannot be probed.
    for address in (queue, f"{queue}/$management", "no-such-queue"):
        with attached(SendClient, address) as sender, pytest.raises(AMQPException) as raised:
            sender.send_message(Message(data=[b"x"]), timeout=30)
        assert raised.value.condition == b"amqp:unauthorized-access", address
    for address in (queue, f"{queue}/$DeadLetterQueue"):
        with attached(ReceiveClient, address) as receiver, pytest.raises(AMQPException) as raised:
            receiver.receive_message_batch(max_batch_size=1, timeout=30)
        assert raised.value.condition == b"amqp:unauthorized-access", address


def test_sasl_plain_takes_the_key_and_no_other(server, queue):
    def send(key):
        auth = SASLPlainAuth(server.connection.key_name, key)
        with bare(SendClient, server.port, f"{queue}-other", auth) as sender:
            sender.send_message(Message(data=[b"x"]), timeout=30)

    send(server.key)
    with pytest.raises((AMQPException, ValueError), match="SASL"):
        send(server.key[::-1])
    with server.admin() as admin:
        assert admin.get_queue_runtime_properties(f"{queue}-other").total_message_count == 1


def test_a_key_has_only_its_rights(server, queue):
    def connection_string(right):
        return server.run("key", "create", f"{queue}-{right}", "--rights", right).stdout

    with ServiceBusClient.from_connection_string(connection_string("send"), retry_total=0) as sends:
        sender = sends.get_queue_sender(f"{queue}-other")
        sender.send_messages(ServiceBusMessage("x"))
        with pytest.raises(REFUSED):
            sends.get_queue_receiver(queue).peek_messages()
        with pytest.raises(REFUSED):
            sends.get_queue_receiver(queue).receive_messages(max_wait_time=30)
    listen = connection_string("listen")
    with ServiceBusClient.from_connection_string(listen, retry_total=0) as listens:
        assert len(listens.get_queue_receiver(queue).peek_messages()) == 1
        with pytest.raises(REFUSED):
            listens.get_queue_sender(queue).send_messages(ServiceBusMessage("x"))
    admin = ServiceBusAdministrationClient.from_connection_string(
        listen, connection_verify=server.ca_file
    )
    with admin, pytest.raises(ClientAuthenticationError):
        admin.delete_queue(queue)
    for right in ("send", "listen"):
        assert server.run("key", "delete", f"{queue}-{right}").returncode == 0


@pytest.mark.parametrize("ending", ["expiry", "deletion", "rotation"])
async def test_access_ends_on_links_that_are_already_open(tmp_path, ending):
    clock, loop = Clock(), asyncio.get_running_loop()

    async def end_access():
        if ending == "expiry":
            clock.advance(3_601_000)
        elif ending == "deletion":
            await administration.remove_key("app")
        else:
            await administration.rotate_key("app", revoke=True)

    def as_the_application():
        port = node.ports[0]
        token = make_token("sb://localhost/q", "app", key.primary_key, int(time.time()) + 3600)
        with (
            client(port, node.ca_file, token) as app,
            app.get_queue_sender("q") as sender,
            app.get_queue_receiver("q", prefetch_count=10) as receiver,
            app.get_queue_receiver("q") as browser,
        ):
            sender.send_messages(ServiceBusMessage("before"))
            [before] = receiver.receive_messages(max_wait_time=30)
            receiver.complete_message(before)
            assert browser.peek_messages() == []

            asyncio.run_coroutine_threadsafe(end_access(), loop).result()
            root = node.connection.token("", int(time.time()) + 7200)
            url = f"http://localhost:{port}/q/messages"
            assert requests.post(url, b"after", headers={"Authorization": root}).status_code == 201
            assert requests.post(url, b"late", headers={"Authorization": token}).status_code == 401
            with pytest.raises(ServiceBusError):
                sender.send_messages(ServiceBusMessage("late"))
            with pytest.raises(ServiceBusError):
                receiver.receive_messages(max_wait_time=30)
            with pytest.raises(ServiceBusError):
                browser.peek_messages()
        with client(port, node.ca_file, root) as owner:
            left = owner.get_queue_receiver("q").receive_messages(10, max_wait_time=30)
            assert [(str(each), each.delivery_count) for each in left] == [("after", 0)]

    async with run_node(Settings(data=tmp_path, ports=(0,), stores=1), clock) as node:
        administration = node.namespace.administration.by(TESTER)
        await administration.create("q", EntityDescription(Kind.QUEUE))
        key = await administration.add_key("app", [Right.SEND, Right.LISTEN])
        await asyncio.to_thread(as_the_application)


def test_revoking_the_root_key_from_the_command_line(tmp_path):
    with Server(tmp_path / "data") as server:
        with server.admin() as admin:
            admin.create_queue("q")
        with server.client(retry_total=0) as old, old.get_queue_sender("q") as sender:
            sender.send_messages(ServiceBusMessage("before"))
            new = server.run("key", "rotate", server.connection.key_name, "--revoke").stdout
            with pytest.raises(ServiceBusError):
                sender.send_messages(ServiceBusMessage("late"))
        wait_until(lambda: server.run("connection-string").stdout == new)
        with ServiceBusClient.from_connection_string(new) as owner:
            assert [str(each) for each in owner.get_queue_receiver("q").peek_messages(9)] == [
                "before"
            ]
        assert server.key not in server.log()
        assert ConnectionString.parse(new).key not in server.log()


def test_a_token_credential_from_a_configured_issuer(tmp_path):
    with Issuer() as issuer:
        config = tmp_path / "trunkline.toml"
        config.write_text(f"""
            [server.oidc]
            issuer = "{issuer.url}"
            audiences = ["{AUDIENCE}"]
            roles = [
                {{ name = "owner", rights = ["Manage"] }},
                {{ name = "shop", rights = ["Send"], path = "orders" }},
            ]
        """)
        with Server(tmp_path / "data", "--config", config) as server:

            def connect(**claims):
                return client(server.port, server.ca_file, issuer.token(**claims))

            def administer(role):
                admin = ServiceBusAdministrationClient(
                    f"localhost:{server.port}",
                    Credential(issuer.token(roles=[role])),
                    connection_verify=server.ca_file,
                )
                with admin:
                    admin.create_queue("orders")

            with pytest.raises(ClientAuthenticationError):
                administer("shop")
            administer("owner")
            with connect(roles=["shop"]) as shop:
                shop.get_queue_sender("orders").send_messages(ServiceBusMessage("x"))
                with pytest.raises(REFUSED):
                    shop.get_queue_receiver("orders").peek_messages()
            for wrong in ({"aud": "other"}, {"iss": "other"}, {"exp": 1}, {"roles": []}):
                with connect(**{"roles": ["owner"]} | wrong) as stranger, pytest.raises(REFUSED):
                    stranger.get_queue_sender("orders").send_messages(ServiceBusMessage("x"))
            with connect(roles=["owner"]) as owner:
                assert len(owner.get_queue_receiver("orders").peek_messages(9)) == 1


def test_a_connection_keeps_no_overlong_audience_or_signature(server, queue):
    signed = replace(server.connection, key_name=None, key=None, signature=server.token("x" * 3000))
    for path, connection in [("x" * 3000, server.connection), (queue, signed)]:
        env = {"TRUNKLINE_CONNECTION_STRING": connection.text()}
        assert "2048 characters" in server.run("send", path, "m", env=env).stderr


def test_a_name_with_a_question_mark_is_not_blamed_on_the_key(server):
    assert "not a valid name" in server.run("queue", "create", "why?not").stderr
