"""A key as a client id and secret, with Microsoft's credential and SDK."""

import base64
import json
import socket
import time

import jwt
import pytest
from azure.core.exceptions import ClientAuthenticationError
from azure.servicebus import ServiceBusClient, ServiceBusMessage
from azure.servicebus.exceptions import ServiceBusError
from azure.servicebus.management import ServiceBusAdministrationClient

from tests.gateway.test_access import REFUSED
from tests.support.operator import ApiError, Operator
from tests.support.resource_manager import (
    BUS,
    MANAGEMENT,
    MESSAGING,
    ROOT,
    TENANT,
    Manager,
    Refused,
    port_option,
)
from tests.support.server import Server
from tests.support.waiting import DEADLINE_S
from trunkline.gateway.key_tokens import Audience, KeyToken


def client(bus, credential):
    return ServiceBusClient(f"localhost:{bus.port}", credential, use_tls=False, retry_total=0)


def admin(bus, credential):
    address = f"localhost:{bus.port}"
    return ServiceBusAdministrationClient(address, credential, connection_verify=bus.ca_file)


def send(client, queue):
    with client.get_queue_sender(queue) as sender:
        sender.send_messages(ServiceBusMessage("m"))


def receive(client, queue):
    with client.get_queue_receiver(queue, receive_mode="receiveanddelete") as receiver:
        return [str(each) for each in receiver.receive_messages(max_wait_time=DEADLINE_S)]


def test_a_credential_has_only_its_keys_rights(bus, manager):
    with manager.credential(ROOT, bus.key) as root, admin(bus, root) as owner:
        owner.create_queue("orders")
        owner.create_queue("other", forward_dead_lettered_messages_to="orders")
    # An entity's key may have the name of a namespace's, and is another key.
    sending = manager.credential("app", manager.add_key("authorizationRules/app", "Send"))
    secret = manager.add_key("queues/orders/authorizationRules/app", "Listen")
    listening = manager.credential("app", secret)
    with sending, listening, client(bus, sending) as sender, client(bus, listening) as receiver:
        send(sender, "orders")
        for attempt, who, queue in [
            (receive, sender, "orders"),
            (send, receiver, "orders"),
            (receive, receiver, "other"),
        ]:
            with pytest.raises(REFUSED):
                attempt(who, queue)
        assert receive(receiver, "orders") == ["m"]
        for credential in (sending, listening):
            with admin(bus, credential) as refused, pytest.raises(ClientAuthenticationError):
                refused.delete_queue("orders")
    secret = manager.add_key("queues/orders/authorizationRules/boss", "Manage")
    with manager.credential("boss", secret) as boss, admin(bus, boss) as narrow:
        assert narrow.get_queue("orders").name == "orders"
        with pytest.raises(ClientAuthenticationError):
            narrow.get_queue("other")


@pytest.mark.parametrize("owner", ["", "queues/orders/"])
@pytest.mark.parametrize("how", ["regenerated", "deleted", "narrowed"])
def test_an_open_link_ends_with_its_key(bus, manager, owner, how):
    manager.put("queues/orders")
    key = f"{owner}authorizationRules/app"
    with (
        manager.credential("app", manager.add_key(key, "Send")) as credential,
        client(bus, credential) as connected,
        connected.get_queue_sender("orders") as sender,
    ):
        sender.send_messages(ServiceBusMessage("before"))
        manager.post(f"{key}/regenerateKeys", keyType="SecondaryKey")
        sender.send_messages(ServiceBusMessage("it signed in with the other secret"))
        if how == "regenerated":
            manager.post(f"{key}/regenerateKeys", keyType="PrimaryKey")
        elif how == "deleted":
            manager.delete(key)
        else:
            manager.put(key, rights=["Listen"])
        with pytest.raises(ServiceBusError):
            sender.send_messages(ServiceBusMessage("after"))
        with pytest.raises(REFUSED):
            send(connected, "orders")
    assert manager.properties("queues/orders")["messageCount"] == 2


def test_a_token_ends_in_the_rotation_that_ends_its_secret(bus, manager):
    for rotations in ([False, False], [True]):
        token = manager.sign_in("ci", manager.add_key("authorizationRules/ci", "Manage"))
        for revoke in rotations:
            assert manager.get(BUS, token=token)
            Operator(bus).post("key/rotate", name="ci", revoke=revoke)
        with pytest.raises(Refused, match=r"401.*revoked"):
            manager.get(BUS, token=token)


def test_resource_manager_needs_manage_on_the_namespace(manager):
    manager.put("queues/orders")
    for path, rights in [("", ["Send", "Listen"]), ("queues/orders/", ["Manage"])]:
        token = manager.sign_in("app", manager.add_key(f"{path}authorizationRules/app", *rights))
        for method, asked in [
            ("GET", "/subscriptions"),
            ("DELETE", "queues/orders"),
            ("POST", f"authorizationRules/{ROOT}/listKeys"),
        ]:
            with pytest.raises(Refused, match=r"403.*AuthorizationFailed.*Manage"):
                manager.request(method, asked, token=token)


def test_a_token_is_good_only_for_its_own_audience(bus, manager):
    messaging = manager.sign_in(ROOT, bus.key, f"{MESSAGING} openid offline_access profile")
    graph = manager.sign_in(ROOT, bus.key, f"{manager.url}/graph/.default")
    assert Operator(bus, f"Bearer {messaging}").get("login")
    for token in (messaging, graph, bus.token(), bus.key):
        with pytest.raises(Refused, match="401"):
            manager.get(BUS, token=token)
    with pytest.raises(Refused, match="401"):
        manager.get(BUS, headers={"Authorization": bus.token()})
    for token in (manager.token, graph):
        with pytest.raises(ApiError, match="InvalidAudience"):
            Operator(bus, f"Bearer {token}").get("login")
    manager.put("queues/orders")

    class Confused:
        def get_token(self, *_, **__):
            return credential.get_token(f"{manager.url}/.default")

    with (
        manager.credential(ROOT, bus.key) as credential,
        client(bus, Confused()) as connected,
        pytest.raises(REFUSED),
    ):
        send(connected, "orders")


def test_a_token_cannot_be_altered_and_expires(bus, manager):
    def encoded(value):
        return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")

    token = manager.sign_in("app", manager.add_key("authorizationRules/app", "Send"), MESSAGING)
    header, _, signature = token.split(".")
    claims = jwt.decode(token, options={"verify_signature": False})
    assert (claims["tid"], claims["appid"]) == (TENANT, "app")
    assert 3500 < claims["exp"] - time.time() <= 3600
    wider = claims | {"appid": ROOT, "aud": Audience.RESOURCE_MANAGER}
    old = KeyToken(ROOT, "", Audience.RESOURCE_MANAGER, TENANT, int(time.time()) - 1)
    for altered in [
        *(f"{header}.{encoded(wider)}.{each}" for each in (signature, "", "é")),
        *(f"{header}.{encoded(each)}.{signature}" for each in ([], 1, {}, wider | {"exp": 1e999})),
        f"{encoded({'alg': 'none'})}.{encoded(wider)}.",
        f"{header}.é.",
        old.signed(bus.key),
    ]:
        with pytest.raises(Refused, match="401"):
            manager.get(BUS, token=altered)


def test_the_longest_names_fit_a_token(bus, manager):
    queue, name = "q" * 260, "k" * 256
    manager.put(f"queues/{queue}")
    secret = manager.add_key(f"queues/{queue}/authorizationRules/{name}", "Send")
    token = manager.sign_in(name, secret, MESSAGING)
    assert Operator(bus, f"Bearer {token}").get("login")["name"] == name


def test_a_failed_sign_in_says_why_and_no_secret_is_logged(bus, manager):
    for name, secret, more, expected in [
        (ROOT, "wrong-secret", {}, "401.*invalid_client"),
        (bus.key, ROOT, {}, "401.*invalid_client"),
        (ROOT, "", {"client_assertion": "a.b.c"}, "401.*Certificates"),
        (ROOT, bus.key, {"scope": bus.key}, "400.*invalid_scope"),
        (ROOT, bus.key, {"scope": "https://vault.azure.net/.default"}, "400.*invalid_scope"),
        (ROOT, bus.key, {"scope": f"{MESSAGING} {MANAGEMENT}"}, "400.*invalid_scope"),
        (ROOT, bus.key, {"grant_type": "password"}, "400.*unsupported_grant_type"),
        (ROOT, "x" * 20_000, {}, "400.*larger than"),
    ]:
        with pytest.raises(Refused, match=expected) as refusal:
            manager.sign_in(name, secret, **more)
        assert bus.key not in str(refusal.value)
    with (
        manager.credential(ROOT, "wrong-secret") as credential,
        pytest.raises(ClientAuthenticationError, match="key is wrong"),
    ):
        credential.get_token(MESSAGING)
    manager.post(f"authorizationRules/{ROOT}/listKeys")
    log = bus.log()
    assert "access.sign_in_refused" in log and "key.shown" in log
    assert not any(each in log for each in (bus.key, "wrong-secret", manager.token))


def test_the_port_shares_the_limits_of_the_others(tmp_path):
    config = tmp_path / "bus.toml"
    port, _ = port_option()
    config.write_text(
        f"[server]\nresource_manager_port = {port}\n"
        "[server.limits]\nfailed_sign_ins_per_minute = 3\nconnections_per_address = 4\n"
    )
    with (
        Server(tmp_path / "data", "--config", config, "--stores=1") as server,
        Manager(port, server.ca_file, server.key) as manager,
    ):
        manager.session.close()  # a connection that has signed in is no stranger's
        for _ in range(3):
            with pytest.raises(ApiError, match="401"):
                Operator(server, "wrong").get("login")
        with pytest.raises(Refused, match="3 times a minute"):
            manager.sign_in(ROOT, "wrong")
        manager.session.close()
        assert manager.sign_in(ROOT, server.key)
        manager.session.close()
        held = [socket.create_connection(("localhost", server.port)) for _ in range(4)]
        with pytest.raises(Refused, match="connections"):
            for _ in range(100):
                manager.sign_in(ROOT, server.key)
                manager.session.close()
        for each in held:
            each.close()


def test_messages_are_sent_to_the_other_port(bus):
    wrong = bus.connection_string.replace(f":{bus.port}", f":{bus.manager_port}")
    with (
        ServiceBusClient.from_connection_string(wrong, retry_total=0) as connected,
        pytest.raises(ServiceBusError, match=f"Messages go to port {bus.port}"),
    ):
        send(connected, "orders")
