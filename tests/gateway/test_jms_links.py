"""The rights and limits of what JMS asks for. Real clients are in tests/system/interop/jms."""

import socket
from types import SimpleNamespace

import pytest

from tests.gateway.by_hand import ACCEPTED, Refused, Wire, described, message
from tests.support.issuer import AUDIENCE, Issuer
from tests.support.node import ThreadedNode
from tests.support.operator import Operator
from tests.support.server import Server, run_trunkline
from tests.support.waiting import wait_until
from trunkline.amqp import frames
from trunkline.amqp.message import data_body
from trunkline.amqp.types import Described, Symbol, UInt
from trunkline.gateway.amqp import late_attach, subscribers
from trunkline.gateway.memory.accounts import Account
from trunkline.model.large_bodies import INLINE_BYTES_MAX
from trunkline.routing import temporaries
from trunkline.server.config.settings import Settings
from trunkline.server.listening import open_ports
from trunkline.servicebus.rule_descriptions import DEFAULT_RULE

PREMIUM = {Symbol("com.microsoft:is-client-provider"): True}
TOPIC = {"capabilities": Symbol("topic")}
DURABLE = TOPIC | {"durable": UInt(2), "expiry_policy": Symbol("never")}
DENIED = "amqp:unauthorized-access"


def selecting(text):
    return {Symbol("any"): Described(Symbol("apache.org:selector-filter:string"), text)}


def addressed(to, size=1):
    made = message()
    made.properties.to, made.body = to, data_body(bytes(size))
    return made


def signed_in(port, key_name, key, properties=None):
    login = SimpleNamespace(key_name=key_name, key=key)
    return Wire(SimpleNamespace(port=port, connection=login), properties=properties)


def temporary(wire):
    handle = wire.receiver(None, dynamic=True)
    return handle, wire.answers[handle][5].value[0]


class Bus:
    def __init__(self, running):
        self.running, self.namespace = running, running.node.namespace
        self.connection = running.node.connection
        self.port = self.connection.port
        self.url = f"http://localhost:{self.port}"
        self.api = Operator(self)
        self._keys = 0

    def token(self):
        return self.connection.token("", 2**32)

    def with_right(self, right, properties=None, **scope):
        self._keys += 1
        name = f"key{self._keys}"
        key = self.api.post("key", name=name, rights=[right], **scope)["primary_key"]
        return signed_in(self.port, name, key, properties)


@pytest.fixture(scope="module")
def bus(tmp_path_factory):
    with ThreadedNode(tmp_path_factory.mktemp("jms")) as running:
        yield Bus(running)


def test_browsing_and_subscribing_need_listen_and_do_not_tell_what_exists(bus, name):
    queue, topic = bus.api.create(f"{name}q"), bus.api.create(f"{name}t", "topic")
    with bus.with_right("Send") as wire:
        for fields in [{"distribution_mode": Symbol("copy")}, {"filter": selecting("(")}, DURABLE]:
            refusals = set()
            for path in (queue, topic, f"{name}x"):
                with pytest.raises(Refused, match=DENIED) as refusal:
                    wire.receiver(path, **fields)
                refusals.add(refusal.value.description.replace(path, ""))
            assert len(refusals) == 1


@pytest.mark.parametrize("text", ["a ==", "sys.Label = 'x'(", "a = 1 OR " * 200 + "a = 1", 7])
def test_a_bad_selector_is_refused(bus, name, text):
    with Wire(bus) as wire, pytest.raises(Refused, match="amqp:invalid-field"):
        wire.receiver(bus.api.create(name), filter=selecting(text))


@pytest.mark.parametrize("size", [1, INLINE_BYTES_MAX + 100_000])
def test_an_anonymous_senders_right_is_checked_for_each_message(bus, name, size):
    own, other = bus.api.create(name, max_message_size_kb=4096), bus.api.create(f"{name}-other")
    with bus.with_right("Send", entity=own) as wire:
        sender = wire.sender(None)

        def send(to):
            number = wire.transfer_in_pieces(sender, addressed(to, size))
            return wire.outcome_of(number)

        for to in (other, f"{name}-missing"):
            with pytest.raises(Refused, match=DENIED):
                send(to)
        with pytest.raises(Refused, match="needs one in 'to'"):
            send(None)
        with pytest.raises(Refused, match="not-allowed"):
            send(f"{own}/$DeadLetterQueue")
        send(own)
    assert [len(bus.api.search(each)) for each in (own, other)] == [1, 0]


def test_only_its_maker_reads_a_temporary_queue_and_only_send_reaches_it(bus, name):
    with bus.with_right("Listen") as maker, Wire(bus) as root:
        receiver, path = temporary(maker)
        with pytest.raises(Refused, match="Only the connection that made"):
            root.receiver(path)
        with pytest.raises(Refused, match="not-found"):
            root.peek(path)
        with pytest.raises(Refused, match=DENIED):
            maker.sender(path)
        root.send_message(root.sender(path), message("answer"))
        assert maker.receive(receiver).text == "answer"
    wait_until(lambda: bus.namespace.temporaries.find(path) is None)
    queue = bus.api.create(name)
    with bus.with_right("Manage", entity=queue) as wire, pytest.raises(Refused, match=DENIED):
        temporary(wire)


def test_temporary_entities_are_bounded_and_give_their_room_back(bus, name, monkeypatch):
    monkeypatch.setattr(late_attach, "TEMPORARY_MAX", 2)
    monkeypatch.setattr(temporaries, "OF_A_CREDENTIAL_MAX", 3)
    topic = bus.api.create(name, "topic")
    key = bus.api.post("key", name=name, rights=["Listen"])["primary_key"]
    with signed_in(bus.port, name, key) as first, signed_in(bus.port, name, key) as second:
        temporary(first)
        subscriber = first.receiver(topic, **TOPIC)
        with pytest.raises(Refused, match="A connection may have 2"):
            temporary(first)
        temporary(second)
        with pytest.raises(Refused, match="A credential may have 3"):
            second.receiver(topic, **TOPIC)
        first.write(frames.DETACH, [subscriber, True])
        first.read("detach", lambda fields: fields[0] == subscriber)
        second.receiver(topic, **TOPIC)
    wait_until(lambda: not bus.namespace.temporaries._claims)


def test_keys_of_one_name_on_two_topics_have_a_bound_each(bus, name, monkeypatch):
    monkeypatch.setattr(temporaries, "OF_A_CREDENTIAL_MAX", 1)

    def listener(topic):
        key = bus.api.post("key", name="listen", rights=["Listen"], entity=topic)["primary_key"]
        return signed_in(bus.port, "listen", key)

    topics = [bus.api.create(f"{name}{number}", "topic") for number in (1, 2)]
    with listener(topics[0]) as first, listener(topics[1]) as second:
        first.receiver(topics[0], **TOPIC)
        second.receiver(topics[1], **TOPIC)
        with pytest.raises(Refused, match="A credential may have 1"):
            first.receiver(topics[0], **TOPIC)


def test_all_of_it_is_charged_to_the_connection_until_it_ends(bus, name, monkeypatch):
    accounts, sign_in = [], Account.sign_in
    monkeypatch.setattr(Account, "sign_in", lambda each: accounts.append(each) or sign_in(each))
    queue, topic = bus.api.create(name), bus.api.create(f"{name}-topic", "topic")
    with Wire(bus) as wire:

        def attach_and_detach():
            handles = [
                temporary(wire)[0],
                wire.receiver(topic, **TOPIC),
                wire.receiver(queue, filter=selecting(f"a = '{'x' * 1000}'")),
                wire.receiver(queue, distribution_mode=Symbol("copy")),
                wire.sender(None),
            ]
            wire.send_message(handles[-1], addressed(topic))
            most = accounts[-1].held
            for handle in handles:
                wire.write(frames.DETACH, [handle, True])
                wire.read("detach")
            return most

        attach_and_detach()
        least = accounts[-1].held
        assert min(attach_and_detach() for _ in range(5)) > least + 64_000
        wait_until(lambda: accounts[-1].held <= least + 2000)


def test_a_backup_leaves_out_what_is_temporary(tmp_path):
    with Server(tmp_path / "data") as server, Wire(server) as wire:
        topic = Operator(server).create("topic", "topic")
        wire.receiver(topic, **TOPIC)
        wire.receiver(topic, **DURABLE)
        for path in (topic, temporary(wire)[1]):
            wire.send_message(wire.sender(path), message())
        server.run("backup", tmp_path / "file", check=True)
    done = run_trunkline("restore", tmp_path / "file", "--data", tmp_path / "new", check=True)
    assert done.stderr.startswith("Restored 2 entities and 1 message")
    run_trunkline("check", "--data", tmp_path / "new", check=True)


def test_listen_makes_only_so_many_durable_subscriptions(bus, name, monkeypatch):
    monkeypatch.setattr(subscribers, "DURABLE_MAX", 1)
    topic = bus.api.create(name, "topic")
    with bus.with_right("Listen", entity=topic) as wire:
        wire.receiver(topic, **DURABLE)
        with pytest.raises(Refused, match="without Manage may make 1 durable"):
            wire.receiver(topic, **DURABLE)
    with bus.running.admin() as admin:
        assert [each.name for each in admin.list_subscriptions(topic)] == ["link-0$wire$D"]
        assert admin.get_subscription_runtime_properties(topic, "link-0$wire$D").name
        admin.delete_subscription(topic, "link-0$wire$D")


def test_listen_cannot_unsubscribe_what_an_administrator_made(bus, name):
    topic = bus.api.create(name, "topic")
    path = bus.api.create(f"{topic}/Subscriptions/link-0$wire$D", "subscription")
    with bus.with_right("Listen", entity=topic) as wire, pytest.raises(Refused, match=DENIED):
        wire.attach(None, described(0x29, "here"), True)
    with bus.with_right("Listen", entity=topic) as wire:
        handle = wire.receiver(topic, filter=selecting("a = 1"), **DURABLE)
        wire.write(frames.DETACH, [handle, True])
        wire.read("detach")
    assert bus.namespace.catalogue.find(path).rules[0].filter == DEFAULT_RULE.filter


@pytest.mark.parametrize(
    ("right", "properties", "is_made"),
    [("Manage", PREMIUM, True), ("Manage", None, False), ("Listen", PREMIUM, False)],
)
def test_first_use_makes_a_queue_only_for_manage_and_microsofts_library(
    bus, name, right, properties, is_made
):
    with bus.with_right(right, properties) as wire:
        if is_made:
            wire.receiver(name, capabilities=Symbol("queue"))
            assert bus.namespace.catalogue.find(name).description.created_by
        else:
            with pytest.raises(Refused, match="not-found"):
                wire.receiver(name, capabilities=Symbol("queue"))


def test_a_transacted_session_may_idle_for_ever(bus, name):
    with Wire(bus) as wire:
        coordinator = wire.coordinator(Symbol("amqp:local-transactions"))
        txn_id = wire.declare(coordinator)
        bus.running.advance(3600)
        wire.send_message(wire.sender(bus.api.create(name)), message("late"), txn_id)
        wire.discharge(coordinator, txn_id)
        wire.settle(wire.receive(wire.receiver(name)), ACCEPTED)


def test_a_server_for_this_machine_opens_the_librarys_port_if_it_is_free():
    def opened():
        sockets = open_ports(["127.0.17.2"], Settings(), SimpleNamespace(extra_ports=()))
        for each in sockets:
            each.close()
        return len(sockets)

    assert opened() == 2
    with socket.create_server(("127.0.17.2", 5671)):
        assert opened() == 1


def test_the_ways_in_which_microsofts_library_signs_in(tmp_path):
    with Issuer() as issuer:
        config = tmp_path / "trunkline.toml"
        config.write_text(f"""
            [server.oidc]
            issuer = "{issuer.url}"
            audiences = ["{AUDIENCE}"]
            roles = [{{ name = "reader", rights = ["Listen"] }}]
        """)
        with Server(tmp_path / "data", "--config", config) as server:
            key = f"{server.key};UseDevelopmentEmulator=true"
            with signed_in(server.port, server.connection.key_name, key) as wire:
                temporary(wire)
            with signed_in(server.port, "$jwt", issuer.token(roles=["reader"])) as wire:
                _, path = temporary(wire)
                with pytest.raises(Refused, match=DENIED):
                    wire.sender(path)
            with signed_in(server.port, "$jwt", issuer.token(roles=["reader"], aud="x")) as wire:
                assert wire.read("close")[0][0].value[0] == DENIED
