"""Groups, the namespace, entities, rules and keys. tests/system/resource_manager has real tools."""

import json

import pytest
from azure.servicebus import ServiceBusClient, ServiceBusMessage
from azure.servicebus.management import CorrelationRuleFilter

from tests.support.operator import Operator
from tests.support.resource_manager import (
    BUS,
    GROUP,
    NAMESPACES,
    ROOT,
    SUBSCRIPTION,
    Manager,
    Refused,
    port_option,
)
from tests.support.server import Server, run_trunkline

AUDIT = "topics/events/subscriptions/audit"


@pytest.mark.parametrize("deleted", [BUS, GROUP])
def test_deleting_the_namespace_deletes_no_message(bus, bare, deleted):
    operator = Operator(bus)
    operator.send(operator.create("orders"), "kept")
    with pytest.raises(Refused, match=r"404.*ResourceGroupNotFound"):
        bare.get("queues/orders")
    bare.create_namespace()
    assert bare.properties("queues/orders")["messageCount"] == 1
    assert bare.names(f"{GROUP}/resources") == ["shop-bus"]

    assert bare.delete(deleted) == 200
    assert not (bare.has(BUS) or bare.has("queues/orders"))
    with pytest.raises(Refused, match="404"):
        bare.delete("queues/orders")
    assert operator.bodies("orders") == ["kept"]

    bare.request("PUT", GROUP, {"location": "x"})
    bare.request("PUT", f"{NAMESPACES}/renamed", {"location": "x"})
    assert bare.names(f"{NAMESPACES}/renamed/queues") == ["orders"]


def test_a_second_namespace_is_refused(manager):
    elsewhere = f"{SUBSCRIPTION}/resourceGroups/other"
    manager.request("PUT", elsewhere, {"location": "x"})
    for path in (f"{NAMESPACES}/second", BUS.replace(GROUP, elsewhere)):
        with pytest.raises(Refused, match=r"400.*is one namespace.*'shop-bus'"):
            manager.request("PUT", path, {"location": "x"})
        with pytest.raises(Refused, match=r"404.*namespace is 'shop-bus'"):
            manager.put(f"{path}/queues/orders")
        assert manager.delete(path) == 204
    manager.delete(elsewhere)
    assert manager.names(f"{SUBSCRIPTION}/providers/Microsoft.ServiceBus/namespaces") == [
        "shop-bus"
    ]
    check = f"{SUBSCRIPTION}/providers/Microsoft.ServiceBus/CheckNameAvailability"
    assert not manager.post(check, name="second")["nameAvailable"]


def test_what_would_not_be_enforced_is_refused(manager):
    before, rules = manager.get(BUS), "networkRuleSets/default"
    for path, body, reason in [
        (BUS, {"properties": {"disableLocalAuth": True}}, "disableLocalAuth"),
        (BUS, {"properties": {"publicNetworkAccess": "Disabled"}}, "firewall"),
        (BUS, {"properties": {"minimumTlsVersion": "1.3"}}, "minimumTlsVersion"),
        (BUS, {"properties": {"encryption": {"keySource": "x"}}}, "Encrypt the disk"),
        (BUS, {"properties": {"zoneRedundant": True}}, "cluster"),
        (BUS, {"properties": {"newSafeguard": "On"}}, "newSafeguard"),
        (BUS, {"identity": {"type": "SystemAssigned"}}, "managed identity"),
        (rules, {"properties": {"ipRules": [{"ipMask": "192.0.2.1"}]}}, "ipRules.*firewall"),
        (rules, {"properties": {"defaultAction": "Deny"}}, "defaultAction"),
        ("disasterRecoveryConfigs/alias", {}, "federation"),
        ("privateEndpointConnections/x", {}, "firewall"),
        ("queues/q", {"properties": {"newSafeguard": True}}, "newSafeguard"),
        (f"{BUS}/providers/Microsoft.Authorization/locks/x", {}, "does not support"),
        (f"{GROUP}/providers/Microsoft.Storage/storageAccounts/x", {}, "does not support"),
    ]:
        for method in ("PUT", "PATCH") if path == BUS else ("PUT",):
            with pytest.raises(Refused, match=f"400.*{reason}"):
                manager.request(method, path, {"location": "x"} | body)
    assert manager.get(BUS) == before and not manager.names("queues")
    assert manager.request("PUT", BUS, before).json() == before
    manager.put(rules, defaultAction="Allow", ipRules=[], trustedServiceAccessEnabled=True)
    patched = manager.request("PATCH", BUS, {"tags": {"a": "b"}}).json()
    assert patched == before | {"tags": {"a": "b"}}
    assert manager.properties(rules)["trustedServiceAccessEnabled"]


def test_what_was_written_is_shown_until_it_changes(bus, manager):
    manager.put("queues/shop~failures")
    written = {"lockDuration": "PT0M30S", "forwardDeadLetteredMessagesTo": "Shop~Failures"}
    written |= {"autoDeleteOnIdle": "PT1440M", "enablePartitioning": True}
    shown = manager.put("queues/orders", **written, maxSizeInMegabytes=2048)["properties"]
    assert shown.items() >= (written | {"maxSizeInMegabytes": 16 * 2048}).items()
    assert manager.put("queues/orders", **shown)["properties"] == shown
    with bus.admin() as admin:
        queue = admin.get_queue("orders")
        assert queue.max_size_in_megabytes == 16 * 2048
        assert admin.get_queue("shop/failures")
    Operator(bus).call("PATCH", "entity", entity="orders", settings={"lock_duration_ms": 45_000})
    shown = manager.properties("queues/orders")
    assert (shown["lockDuration"], shown["autoDeleteOnIdle"]) == ("PT45S", "PT1440M")
    with pytest.raises(Refused, match=r"400.*Partitioning cannot be changed"):
        manager.put("queues/orders")


def test_a_name_finds_only_an_entity_of_its_kind(bus, manager):
    manager.put("topics/events")
    manager.put(AUDIT)
    Operator(bus).create("a~b")
    for path in ("queues/events", "queues/events~Subscriptions~audit", "topics/a~b"):
        assert not manager.has(path) and manager.delete(path) == 204
        with pytest.raises(Refused, match="400"):
            manager.put(path)
        with pytest.raises(Refused, match="404"):
            manager.put(f"{path}/authorizationRules/app", rights=["Send"])
    assert manager.get(f"{BUS.upper()}/TOPICS/EVENTS")["name"] == "events"
    assert manager.get(AUDIT)["id"] == f"{BUS}/{AUDIT}"
    assert [manager.delete("queues/a~b") for _ in range(2)] == [200, 204]


def test_a_rule_that_is_put_back_keeps_what_cannot_be_shown(bus, manager):
    manager.put("topics/events")
    manager.put(AUDIT)
    manager.put(f"{AUDIT}/rules/big", sqlFilter={"sqlExpression": "amount > 100"})
    assert manager.names(f"{AUDIT}/rules") == ["big"]
    with bus.admin() as admin:
        admin.create_rule(
            "events", "audit", "typed", filter=CorrelationRuleFilter(properties={"n": 5})
        )
        shown = manager.properties(f"{AUDIT}/rules/typed")
        manager.put(f"{AUDIT}/rules/TYPED", **shown | {"action": {"sqlExpression": "set a = 1"}})
        rule = admin.get_rule("events", "audit", "typed")
    assert (rule.filter.properties, rule.action.sql_expression) == ({"n": 5}, "set a = 1")
    with pytest.raises(Refused, match=r"400.*in the rule 'bad'"):
        manager.put(f"{AUDIT}/rules/bad", sqlFilter={"sqlExpression": "amount >"})
    assert [manager.delete(f"{AUDIT}/rules/big") for _ in range(2)] == [200, 204]


def test_a_keys_connection_string_works_and_the_trail_tells_who_saw_it(bus, manager):
    manager.put("queues/orders")
    key = "queues/orders/AuthorizationRules/app"
    secret = manager.add_key(key, "Listen")
    assert manager.add_key(key.replace("app", "APP"), "Send") == secret
    secrets = manager.post(f"{key}/regenerateKeys", keyType="SecondaryKey", key="k" * 44)
    assert (secrets["primaryKey"], secrets["secondaryKey"]) == (secret, "k" * 44)
    with (
        ServiceBusClient.from_connection_string(secrets["secondaryConnectionString"]) as client,
        client.get_queue_sender("orders") as sender,
    ):
        sender.send_messages(ServiceBusMessage("m"))
    far = manager.request("POST", f"{key}/listKeys", headers={"Host": "bus.example:1"}).json()
    assert far["primaryConnectionString"] == (
        f"Endpoint=sb://bus.example:{bus.port};SharedAccessKeyName=app;"
        f"SharedAccessKey={secret};EntityPath=orders"
    )
    with pytest.raises(Refused, match=r"400.*only key with the Manage right"):
        manager.delete(f"authorizationRules/{ROOT}")
    trail = bus.run("audit", "--json").stdout
    own = [line for line in trail.splitlines() if '"resource-manager"' in line]
    for action in ("resource.created", "queue.created", "key.shown", "key.rotated"):
        assert any(action in line and f"key:{ROOT}" in line for line in own), action
    assert secret not in trail


def test_a_list_comes_in_pages_that_a_deletion_does_not_shift(manager):
    for name in "edcBa":
        manager.put(f"queues/{name}")
    assert manager.names("queues?$skip=3") == ["d", "e"]
    page, seen = manager.get("queues?$top=2&api-version=2024-01-01"), []
    while True:
        seen += [each["name"] for each in page["value"]]
        manager.delete(f"queues/{seen[-1]}")
        if "nextLink" not in page:
            break
        page = manager.get(page["nextLink"])
    assert seen == list("aBcde")
    for query in ("$top=0", "$skip=-1", "$filter=name eq 'a'"):
        with pytest.raises(Refused, match="400"):
            manager.get(f"queues?{query}")


def test_bad_input_is_refused_and_changes_nothing(manager):
    manager.put("topics/events")
    manager.put(AUDIT)
    before = manager.get(GROUP), manager.get(BUS)
    bodies = [b"", b"\xff", b"[]", b"{", b"[" * 5000, b'{"properties": 1}', b" " * 300_000]
    for path in (GROUP, BUS, "queues/q", f"{AUDIT}/rules/r", "authorizationRules/k"):
        for body in bodies:
            with pytest.raises(Refused, match=r"^400"):
                manager.request("PUT", path, body)
    for path, body in [
        (GROUP, {"tags": {"a": {}}}),
        (GROUP, {"tags": {str(n): "" for n in range(51)}}),
        (f"{GROUP}%2Fx", {}),
        (f"{GROUP}|x", {}),
        ("/subscriptions/a%2Fb/resourceGroups/x", {}),
        (BUS, {"sku": {"name": "Gold"}}),
        (BUS, {"sku": "Standard"}),
        (BUS, {"properties": {"premiumMessagingPartitions": [1]}}),
        ("queues/q", {"properties": {"lockDuration": "PT1H"}}),
        ("queues/q", {"properties": {"forwardTo": "missing"}}),
        ("queues/%00", {}),
    ]:
        with pytest.raises(Refused, match=r"^400"):
            manager.request("PUT", path, {"location": "x"} | body)
    with pytest.raises(Refused, match="ETag"):
        manager.request("DELETE", AUDIT, headers={"If-Match": '"1"'})
    with pytest.raises(Refused, match="Host"):
        manager.get(BUS, headers={"Host": "a;EntityPath=b"})
    assert (manager.get(GROUP), manager.get(BUS)) == before and not manager.names("queues")


def test_it_is_remembered_after_a_restart_and_in_a_backup(tmp_path):
    def shown(server):
        with Manager(port, server.ca_file, server.key) as manager:
            manager.token = token
            assert manager.get(GROUP)["tags"] == {"team": "shop"}
            assert manager.get(BUS)["sku"] == {"name": "Premium", "tier": "Premium", "capacity": 1}
            assert manager.properties("queues/orders").items() >= written.items()

    port, option = port_option()
    # With --partitions the queue is partitioned. To be told so, Terraform would replace it.
    written = {"lockDuration": "PT0M30S", "enablePartitioning": False}
    with Server(tmp_path / "data", option, "--stores=1", "--partitions=2") as server:
        with Manager(port, server.ca_file, server.key) as manager:
            token = manager.token
            manager.create_namespace(sku={"name": "premium"})
            queue = manager.put("queues/orders", **written)["properties"]
            assert queue["maxMessageSizeInKilobytes"] == 1024
        shown(server.restart())
        assert f"Resource Manager: https://localhost:{port}" in server.log()
        taken = run_trunkline("serve", "--data", tmp_path / "other", "--port=0", option)
        assert "choose another with --resource-manager-port" in taken.stderr
    run_trunkline("backup", tmp_path / "backup", "--data", server.folder, check=True)
    run_trunkline("restore", tmp_path / "backup", "--data", tmp_path / "new", check=True)
    run_trunkline("check", "--data", tmp_path / "new", check=True)
    with Server(tmp_path / "new", option) as restored:
        shown(restored)


def test_a_key_that_regenerates_its_own_secret_is_named_in_the_trail(bus, manager):
    secret = manager.add_key("authorizationRules/self", "Manage", "Send", "Listen")
    path, token = "authorizationRules/self/regenerateKeys", manager.sign_in("self", secret)
    manager.request("POST", path, {"keyType": "PrimaryKey"}, token)
    found = map(json.loads, bus.run("audit", "--json", "--who", "self").stdout.splitlines())
    assert [(each["action"], each["who"]) for each in found] == [
        ("key.rotated", "key:self"),
        ("key.shown", "key:self"),
    ]
