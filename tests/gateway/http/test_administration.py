"""The administration API of a real server, through the official client where it can say it."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import requests
from azure.core.exceptions import (
    ClientAuthenticationError,
    HttpResponseError,
    ResourceExistsError,
    ResourceNotFoundError,
)
from azure.servicebus import ServiceBusMessage
from azure.servicebus.management import (
    AuthorizationRule,
    CorrelationRuleFilter,
    FalseRuleFilter,
    ServiceBusAdministrationClient,
    SqlRuleAction,
    SqlRuleFilter,
)

from tests.server.test_config import EMULATOR_SAMPLE, EXAMPLE
from tests.servicebus.test_atom import entry
from tests.support.server import Server
from trunkline.gateway.http.administration import BODY_BYTES_MAX
from trunkline.servicebus import atom
from trunkline.servicebus.entities import EntityDescription, Kind
from trunkline.servicebus.rule_descriptions import Rule, SqlFilter
from trunkline.servicebus.sas import new_key

QUEUE, TOPIC, SUBSCRIPTION, RELAY = map(EntityDescription, Kind)


@pytest.fixture
def admin(server):
    with server.admin() as client:
        yield client


@pytest.fixture
def http(server):
    def call(method, path, body=None, **headers):
        if isinstance(body, EntityDescription):
            body = atom.description_entry(body)
        headers = {"Authorization": server.token()} | headers
        return session.request(method, f"{server.url}/{path}", data=body, headers=headers)

    with requests.Session() as session:
        session.trust_env = False
        yield call


def admin_with(server, connection_string):
    return ServiceBusAdministrationClient.from_connection_string(
        connection_string, connection_verify=server.ca_file
    )


def test_a_queues_life(admin, name):
    name = f"{name}/eu~west"
    queue = admin.create_queue(name, lock_duration="PT45S", user_metadata="<a & b>")
    assert (queue.max_delivery_count, queue.default_message_time_to_live.days) == (10, 10_675_199)
    with pytest.raises(ResourceExistsError):
        admin.create_topic(name.upper())
    admin.update_queue(queue, max_delivery_count=3, status="SendDisabled")
    (read,) = [each for each in admin.list_queues() if each.name == name]
    assert (read.lock_duration.seconds, read.user_metadata) == (45, "<a & b>")
    assert (read.max_delivery_count, read.status) == (3, "SendDisabled")
    with pytest.raises(HttpResponseError, match="RequiresSession property of an existing Queue"):
        admin.update_queue(read, requires_session=True)
    admin.delete_queue(name)
    for call in (admin.get_queue, admin.delete_queue):
        with pytest.raises(ResourceNotFoundError):
            call(name)
    with pytest.raises(HttpResponseError, match="could not be found"):
        admin.update_queue(read)


def test_a_partitioned_size_does_not_grow_with_each_update(admin, name):
    queue = admin.create_queue(name, enable_partitioning=True, max_size_in_megabytes=2048)
    admin.update_queue(queue)
    assert admin.get_queue(name).max_size_in_megabytes == 16 * 2048


def test_large_messages_are_asked_for_by_an_update_on_the_standard_tier(admin, http, name):
    with pytest.raises(HttpResponseError, match="Raise the size by an update"):
        admin.create_queue(name, max_message_size_in_kilobytes=2048)
    admin.update_queue(admin.create_queue(name), max_message_size_in_kilobytes=102_400)
    assert admin.get_queue(name).max_message_size_in_kilobytes == 102_400
    assert http("PUT", f"{name}2", replace(QUEUE, max_message_size_kb=2048)).status_code == 201


def test_rules_keep_their_types(admin, name):
    values = {
        "text": "a<b",
        "int": 2,
        "long": -(2**40),
        "flag": False,
        "real": 0.5,
        "naive": datetime(2020, 7, 5, 11, 12, 13),
        "zoned": datetime(2020, 7, 5, tzinfo=UTC),
        "span": timedelta(days=1, minutes=3),
    }
    admin.create_topic(name)
    admin.create_subscription(name, "s")
    action = SqlRuleAction("SET a = @a", parameters={"@a": 1})
    by_values = CorrelationRuleFilter(label="l", properties=dict(values))
    admin.create_rule(name, "s", "c", filter=by_values, action=action)
    admin.create_rule(name, "s", "b", filter=FalseRuleFilter())
    with pytest.raises(HttpResponseError, match="error parsing the SQL expression"):
        admin.create_rule(name, "s", "bad", filter=SqlRuleFilter("a ="))
    default, never, rule = admin.list_rules(name, "s")
    assert (default.name, type(never.filter)) == ("$Default", FalseRuleFilter)
    assert (rule.filter.properties, rule.action.parameters) == (values, {"@a": 1})
    topic = admin.get_topic_runtime_properties(name)
    assert (topic.sql_filter_count, topic.correlation_filter_count) == (2, 1)
    admin.update_rule(name, "s", rule, filter=SqlRuleFilter("a = 1"), action=None)
    assert admin.get_rule(name, "s", "c").action is None
    admin.delete_topic(name)
    with pytest.raises(ResourceNotFoundError):
        admin.get_subscription(name, "s")


def test_paging(admin, http, name):
    admin.create_topic(name)
    for n in reversed(range(5)):
        admin.create_subscription(name, f"s{n}")
    pages = admin.list_subscriptions(name, max_page_size=2).by_page()
    assert [[each.name for each in page] for page in pages] == [["s0", "s1"], ["s2", "s3"], ["s4"]]
    last = http("GET", f"{name}/Subscriptions/?%24skip=3&%24top=2")
    assert [each.name for each in atom.parse_entity_feed(last.content)] == ["s3", "s4"]
    assert 'rel="next"' not in last.text
    for query in ["$skip=-1", "$top=0", "$top=x"]:
        assert http("GET", f"{name}/Subscriptions?{query}").status_code == 400


def test_counts(server, admin, name):
    admin.create_queue(name)
    with server.client() as client, client.get_queue_sender(name) as sender:
        sender.send_messages([ServiceBusMessage("x") for _ in range(3)])
        sender.schedule_messages(ServiceBusMessage("y"), datetime.now(UTC) + timedelta(days=1))
        with client.get_queue_receiver(name) as receiver:
            receiver.dead_letter_message(receiver.receive_messages(max_wait_time=60)[0])
    counts = admin.get_queue_runtime_properties(name)
    assert (counts.active_message_count, counts.dead_letter_message_count) == (2, 1)
    assert (counts.scheduled_message_count, counts.total_message_count) == (1, 4)
    assert counts.size_in_bytes > 0


def test_our_own_fields_survive_an_update_by_the_sdk(admin, http, name):
    def described():
        return atom.parse_entity(http("GET", name).content).description

    delayed = replace(QUEUE, retry_delay_ms=2000, retry_delay_max_ms=60_000)
    http("PUT", name, delayed)
    admin.update_queue(admin.get_queue(name), max_delivery_count=4)
    assert described() == replace(delayed, max_delivery_count=4)
    http("PUT", name, atom.description_entry(QUEUE, previous=delayed), **{"If-Match": "*"})
    assert described() == QUEUE


def test_an_entitys_key_manages_that_entity_alone(server, admin, http, name):
    rule = AuthorizationRule(
        type="SharedAccessAuthorizationRule",
        key_name="own",
        rights=["Manage", "Send", "Listen"],
        primary_key=new_key(),
        secondary_key=new_key(),
    )
    admin.create_queue(name, authorization_rules=[rule])
    admin.create_queue(f"{name}-other")
    connection = replace(server.connection, key_name="own", key=rule.secondary_key)
    with admin_with(server, connection.text()) as owner:
        queue = owner.get_queue(name)
        owner.update_queue(queue, max_delivery_count=2)
        for forbidden in (
            lambda: owner.get_queue(f"{name}-other"),
            lambda: list(owner.list_queues()),
            lambda: owner.create_queue(f"{name}/child"),
            lambda: owner.update_queue(queue, forward_to=f"{name}-other"),
            lambda: owner.update_queue(queue, forward_dead_lettered_messages_to=f"{name}-other"),
        ):
            with pytest.raises(HttpResponseError) as refusal:
                forbidden()
            assert refusal.value.status_code == 401
        token = connection.token("", 2**32)
        assert http("GET", "$Resources/Queues", Authorization=token).status_code == 401
        admin.update_queue(queue, authorization_rules=[])
        with pytest.raises(ClientAuthenticationError):
            owner.get_queue(name)


def test_a_narrow_token_forwards_only_with_one_for_the_target(server, http, name):
    http("PUT", f"{name}-to", QUEUE)
    narrow = {"Authorization": server.token(name)}
    for field in ["forward_to", "forward_dead_letters_to"]:
        sending = replace(QUEUE, **{field: f"{name}-to"})
        assert http("PUT", name, sending, **narrow).status_code == 401
    both = narrow | {"ServiceBusSupplementaryAuthorization": server.token(f"{name}-to")}
    assert http("PUT", name, replace(QUEUE, forward_to=f"{name}-to"), **both).status_code == 201


def test_nothing_is_said_or_done_without_a_token(server, http, name):
    http("PUT", name, QUEUE)
    paths = [name, "missing", "$namespaceinfo", "$Resources/Queues"]
    for token in ["", server.token(life_s=-1), server.token("another")]:
        for method in ["GET", "PUT", "DELETE"]:
            statuses = {
                http(method, path, QUEUE, Authorization=token).status_code for path in paths
            }
            assert statuses == {401}
    assert http("GET", name).status_code == 200


def test_bad_bodies(http, name):
    for body, cause in [(b"{}", "XML"), (b" " * (BODY_BYTES_MAX + 1), "larger than")]:
        response = http("PUT", name, body)
        assert response.status_code == 400
        assert cause in atom.parse_error(400, response.content).description
    assert http("GET", name).status_code == 404


def test_a_first_rule_and_a_rule_named_only_in_its_body(http, name):
    http("PUT", name, TOPIC)
    path = f"{name}/Subscriptions/s"
    http("PUT", path, atom.description_entry(SUBSCRIPTION, Rule("", SqlFilter("a = 1"))))
    added = http("PUT", f"{path}/Rules/", atom.rule_entry(Rule("r", SqlFilter("b = 1"))))
    assert f"/{path}/Rules/r</id>" in added.text
    listed = atom.parse_rule_feed(http("GET", f"{path}/rules").content)
    assert {r.name: r.filter.expression for r in listed} == {"$Default": "a = 1", "r": "b = 1"}


def test_hybrid_connections(admin, http, name):
    anonymous = replace(RELAY, requires_client_authorization=False)
    assert http("PUT", name, anonymous).status_code == 201
    listed = atom.parse_entity_feed(http("GET", "$Resources/HybridConnections").content)
    assert [each.description for each in listed if each.name == name] == [anonymous]
    assert name not in [queue.name for queue in admin.list_queues()]
    # Without a version, the request would be relayed to a listener.
    assert http("DELETE", f"{name}?api-version=2016-07").status_code == 200


def test_an_empty_name_is_an_error_and_not_the_way_to_the_console(admin, http):
    with pytest.raises(HttpResponseError, match="names no entity"):
        admin.get_queue_runtime_properties("")
    assert atom.parse_entity_feed(http("GET", "").content) == []
    assert "text/html" in http("GET", "", Accept="text/html,*/*").headers["Content-Type"]


def test_making_a_subscription_is_an_access(admin, name):
    admin.create_topic(name)
    assert admin.get_topic_runtime_properties(name).accessed_at_utc.year == 1
    admin.create_subscription(name, "s")
    made = admin.get_subscription_runtime_properties(name, "s")
    assert made.accessed_at_utc == made.created_at_utc
    assert admin.get_topic_runtime_properties(name).accessed_at_utc == made.created_at_utc


def test_keys_and_targets_come_back_as_from_azure(admin, name):
    rights, time = ["Manage", "Send", "Listen"], datetime(2020, 1, 2, tzinfo=UTC)
    keys = [
        AuthorizationRule(key_name="a", rights=rights),
        AuthorizationRule(key_name="b", rights=["Listen", "Send"], created_at_utc=time),
    ]
    admin.create_queue(f"{name}-To")
    admin.create_queue(name, authorization_rules=keys, forward_to=f"SB://Bus.Example/{name}-To")
    queue = admin.get_queue(name)
    read = [
        (key.rights, key.created_at_utc, key.modified_at_utc) for key in queue.authorization_rules
    ]
    assert read == [(rights, None, None), (["Listen", "Send"], time, None)]
    assert queue.forward_to == f"sb://bus.example/{name}-To"


@pytest.mark.parametrize(
    ("markup", "cause"),
    [
        ("<IsAnonymousAccessible>true</IsAnonymousAccessible>", "not support IsAnonymous"),
        ("<FilteringMessagesBeforePublishing>1</FilteringMessagesBeforePublishing>", "not support"),
        ("<Status>Disabled</Status><Status>Active</Status>", "Status is given twice"),
    ],
)
def test_a_setting_that_would_not_hold_is_refused(http, name, markup, cause):
    assert cause in http("PUT", name, entry(markup, "TopicDescription")).text
    assert http("GET", name).status_code == 404


def test_a_condition_that_would_not_hold_is_refused(http, name):
    http("PUT", name, QUEUE)
    assert "no ETag" in http("DELETE", name, **{"If-Match": '"7"'}).text
    assert http("GET", name).status_code == 200
    assert "$filter is not" in http("GET", "$Resources/Queues?$filter=MessageCount Gt 0").text


def test_key_commands(tmp_path):
    def key(*args):
        result = server.run("key", *args)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def manages(connection_string):
        with admin_with(server, connection_string) as admin:
            try:
                return admin.get_namespace_properties().messaging_sku == "Standard"
            except ClientAuthenticationError:
                return False

    with Server(tmp_path / "data") as server:
        assert not manages(key("create", "app", "--rights", "send,Listen"))
        refusal = server.run("key", "delete", "RootManageSharedAccessKey")
        assert (refusal.returncode, "only key with the Manage" in refusal.stderr) == (1, True)
        first = key("create", "ops", "--rights", "manage")
        second = key("rotate", "ops")
        assert (manages(first), manages(second)) == (True, True)
        third = key("rotate", "ops", "--revoke")
        key("delete", "RootManageSharedAccessKey")
        assert not manages(server.connection_string)
        server.kill()
        server.start()
        assert (manages(first), manages(second), manages(third)) == (False, False, True)
        assert key("list").split() == ["app", "Send,Listen", "ops", "Send,Listen,Manage"]
        assert server.key not in server.log()


def test_a_changed_file_leaves_messages_alone(tmp_path):
    file = tmp_path / "bus.toml"
    file.write_text(EXAMPLE.read_text())
    with Server(tmp_path / "data", "--config", file) as server:
        with server.client() as client, client.get_queue_sender("orders") as sender:
            sender.send_messages(ServiceBusMessage("kept"))
        file.write_text(
            'namespace.tier = "premium"\nqueues.orders.requires_duplicate_detection = true'
        )
        with server.restart().admin() as admin:
            assert admin.get_queue("orders").max_delivery_count == 10
            assert admin.get_queue_runtime_properties("orders").active_message_count == 1
            assert admin.get_namespace_properties().messaging_sku == "Premium"
            large = admin.create_queue("large", max_message_size_in_kilobytes=4096)
            assert large.max_message_size_in_kilobytes == 4096


def test_the_emulators_entities_carry_messages(tmp_path):
    emulator = Server(
        tmp_path / "data", "--emulator", EMULATOR_SAMPLE, env={"EMULATOR_HTTP_PORT": "0"}
    )
    with emulator, emulator.client() as client:
        with client.get_queue_sender("inbox") as sender:
            for color in ("blue", "red"):
                sender.send_messages(
                    ServiceBusMessage(color, application_properties={"color": color})
                )
        with client.get_subscription_receiver("company.messages~order", "red") as receiver:
            (first,) = receiver.receive_messages(max_wait_time=60)
        assert (str(first), first.subject) == ("red", "seen")


def test_an_error_that_quotes_a_control_character_is_still_xml(http):
    assert "could not be found" in atom.parse_error(404, http("GET", "a%01b").content).description
