import json

import pytest

from tests.support.resource_manager import BUS, DEPLOYMENTS, GROUP, SUBSCRIPTION, Refused
from tests.templates.support import by_tier
from trunkline.gateway.resource_manager import inventory
from trunkline.gateway.resource_manager.ids import DEPLOYMENT, ResourceId
from trunkline.model.admin.draft import Draft
from trunkline.model.catalogue import Catalogue, Identity
from trunkline.servicebus.errors import BusError

TYPE = "Microsoft.ServiceBus/namespaces"
KEY = f"resourceId('{TYPE}/authorizationRules', 'shop-bus', 'app')"


def resource(kind, name, **properties):
    return {"type": f"{TYPE}/{kind}", "name": f"shop-bus/{name}", "properties": properties}


def namespace(name="shop-bus", **properties):
    return {"type": TYPE, "name": name, "location": "x", "properties": properties}


def deploy(manager, *resources, action="", outputs=None, **properties):
    template = {"resources": resources, "outputs": outputs or {}}
    body = {"properties": {"mode": "Incremental", "template": template} | properties}
    return manager.request("POST" if action else "PUT", f"{DEPLOYMENTS}/main/{action}", body).json()


def test_a_deployment_as_az_sends_it(bare):
    bare.request("PUT", GROUP, {"location": "westeurope"})
    template = {
        "parameters": {"queue": {"type": "string"}, "password": {"type": "secureString"}},
        "resources": [
            resource("queues", "x") | {"name": "[concat('shop-bus/', parameters('queue'))]"},
            resource("authorizationRules", "app", rights=["Send"]),
            namespace() | {"location": "[resourceGroup().location]", "tags": {"a": "b"}},
            {"type": "Microsoft.Storage/storageAccounts", "name": "files"},
        ],
        "outputs": {
            "key": {"type": "string", "value": f"[listKeys({KEY}, '2024-01-01').primaryKey]"},
            "endpoint": {"type": "string", "value": "[reference('shop-bus').serviceBusEndpoint]"},
            "hidden": {"type": "secureString", "value": "[parameters('password')]"},
            "foreign": {"type": "object", "value": "[reference('files')]"},
        },
    }
    values = {"queue": {"value": "orders"}, "password": {"value": "pw, template:pw"}}
    head = json.dumps({"properties": {"parameters": values, "mode": "Incremental"}})[:-2]
    body = f"{head}, template:// a comment\r\n{json.dumps(template)}}}}}".encode()

    validated = bare.request("POST", f"{DEPLOYMENTS}/main/validate", body).json()["properties"]
    assert len(validated["validatedResources"]) == 3
    assert not bare.has(BUS) and not bare.names(DEPLOYMENTS)

    for _ in range(2):
        done = bare.request("PUT", f"{DEPLOYMENTS}/main", body).json()["properties"]
        assert {"id": f"{BUS}/queues/orders"} in done.pop("outputResources")
        assert done == bare.properties(f"{DEPLOYMENTS}/main") and "pw" not in str(done)
        assert done["outputs"] == {
            "key": {
                "type": "String",
                "value": bare.post("authorizationRules/app/listKeys")["primaryKey"],
            },
            "endpoint": {"type": "String", "value": bare.properties(BUS)["serviceBusEndpoint"]},
            "hidden": {"type": "SecureString"},
        }
    foreign, skipped = (each["message"] for each in done["diagnostics"])
    assert "'foreign' is left out" in foreign and "Microsoft.Storage" in skipped
    assert (bare.get(BUS)["location"], bare.get(BUS)["tags"]) == ("westeurope", {"a": "b"})
    assert bare.delete(f"{DEPLOYMENTS}/main") == 204 and bare.names("queues") == ["orders"]


@pytest.mark.parametrize("action", ["", "validate", "whatIf"])
def test_a_deployment_is_refused_whole(manager, action):
    module = {"type": "Microsoft.Resources/deployments", "name": "m"}
    for bad, more, reason in [
        (resource("queues", "b", forwardTo="missing"), {}, "not a queue or a topic"),
        (resource("queues", "b", lockDuration="[nope()]"), {}, "InvalidTemplate.*nope"),
        (resource("networkRuleSets", "default", ipRules=[{}]), {}, "ipRules.*firewall"),
        (resource("disasterRecoveryConfigs", "alias"), {}, "federation"),
        (resource("eventhubs", "b"), {}, "does not support"),
        (namespace(disableLocalAuth=True), {}, "disableLocalAuth"),
        (namespace("second"), {}, "is one namespace"),
        (module | {"properties": {"templateLink": {}}}, {}, "fetches nothing"),
        (namespace(), {"mode": "Complete"}, "--prune"),
        (namespace(), {"templateLink": {"uri": "x"}}, "fetches nothing"),
        (namespace(), {"template": 1}, "not a template"),
        (namespace(), {"parameters": {"a": 1}}, "parameters.a"),
    ]:
        with pytest.raises(Refused, match=f"400.*{reason}"):
            deploy(manager, resource("queues", "a"), bad, action=action, **more)
    with pytest.raises(Refused, match=r"400.*is one namespace"):
        deploy(manager, namespace("second"), action=action)
    with pytest.raises(Refused, match=r"400.*namespace is 'shop-bus'"):
        deploy(manager, resource("queues", "a") | {"name": "second/a"}, action=action)
    assert not manager.names("queues") and not manager.names(DEPLOYMENTS)


def test_what_if_shows_changes_and_makes_none(manager):
    for path in ("queues/same", "queues/changed", "topics/t", "topics/t/subscriptions/s"):
        manager.put(path)
    resources = [
        resource("queues", "same"),
        resource("queues", "changed", maxDeliveryCount=3),
        resource("topics/subscriptions/rules", "t/s/r", sqlFilter={"sqlExpression": "a = 1"}),
    ]

    def changes():
        return deploy(manager, *resources, action="whatIf")["properties"]["changes"]

    found = {each["resourceId"].rpartition("/")[2]: each for each in changes()}
    kinds = {name: each["changeType"] for name, each in found.items()}
    assert kinds == {"same": "NoChange", "changed": "Modify", "r": "Create", "$Default": "Delete"}
    (delta,) = found["changed"]["delta"]
    assert (delta["path"], delta["before"], delta["after"]) == (
        "properties.maxDeliveryCount",
        10,
        3,
    )
    assert manager.properties("queues/changed")["maxDeliveryCount"] == 10
    deploy(manager, *resources)
    assert {each["changeType"] for each in changes()} == {"NoChange"}


def test_a_reference_reads_what_is_deployed_as_it_will_be(manager):
    def count_of(name):
        return f"[reference(resourceId('{TYPE}/queues', 'shop-bus', '{name}')).maxDeliveryCount]"

    manager.put("queues/untouched", maxDeliveryCount=2)
    manager.put("queues/changed", maxDeliveryCount=3)
    deploy(
        manager,
        resource("queues", "a", maxDeliveryCount=count_of("untouched")),
        resource("queues", "b", maxDeliveryCount=count_of("changed")),
        resource("queues", "changed", maxDeliveryCount=4),
    )
    assert [manager.properties(f"queues/{name}")["maxDeliveryCount"] for name in "ab"] == [2, 4]


def test_modules_read_the_tier_as_it_will_be_and_the_groups_tags(bare):
    bare.request("PUT", GROUP, {"location": "x", "tags": {"team": "shop"}})
    for tier, size in ("Premium", 2048), ("Standard", 256):
        own = namespace() | {"sku": {"name": tier}, "tags": "[resourceGroup().tags]"}
        deploy(bare, by_tier("shop-bus"), own)
        assert bare.properties("queues/q")["maxMessageSizeInKilobytes"] == size
    assert bare.get(BUS)["tags"] == {"team": "shop"}


def test_an_output_of_a_secure_named_type_is_not_kept(manager):
    types = {
        "secret": {"type": "secureString"},
        "logins": {
            "type": "array",
            "items": {"properties": {"p": {"$ref": "#/definitions/secret"}}},
        },
        "tree": {"type": "array", "items": {"$ref": "#/definitions/tree"}},
    }
    values = {"secret": "hunter2", "logins": [{"p": "hunter2"}], "tree": [[]]}
    outputs = {name: {"$ref": f"#/definitions/{name}", "value": values[name]} for name in types}
    template = {"definitions": types, "resources": [namespace()], "outputs": outputs}
    assert deploy(manager, template=template)["properties"]["outputs"] == {
        "secret": {"type": "SecureString"},
        "logins": {"type": "SecureObject"},
        "tree": {"type": "Array", "value": [[]]},
    }


def test_a_change_to_a_rule_leaves_the_default(manager):
    rules = "topics/t/subscriptions/s/rules"
    manager.put("topics/t")
    manager.put("topics/t/subscriptions/s")
    for name, sql in ("r", "a = 1"), ("$Default", "1=1"), ("r", "a = 2"):
        manager.put(f"{rules}/{name}", sqlFilter={"sqlExpression": sql})
    assert manager.names(rules) == ["$Default", "r"]
    assert manager.properties(f"{rules}/r")["sqlFilter"]["sqlExpression"] == "a = 2"


def test_a_module_puts_the_namespace_in_its_own_group(bare):
    shared = f"{SUBSCRIPTION}/resourceGroups/shared"
    for group in (GROUP, shared):
        bare.request("PUT", group, {"location": "x"})
    module = {"type": "Microsoft.Resources/deployments", "name": "m", "resourceGroup": "shared"}
    module["properties"] = {"template": {"resources": [namespace()]}}
    deploy(bare, module, resource("queues", "orders"))
    assert bare.names(BUS.replace(GROUP, shared) + "/queues") == ["orders"] and not bare.has(BUS)


def test_the_inventory_is_bounded_and_old_deployments_make_room(monkeypatch):
    monkeypatch.setattr(inventory, "DEPLOYMENTS_MAX", 3)
    monkeypatch.setattr(inventory, "BYTES_MAX", 2000)
    draft, group = Draft(Catalogue(Identity()), 0), ResourceId("s", "shop")
    for name in "abcad":
        inventory.put(draft, group.child(DEPLOYMENT, name), {})
    assert [each["id"][-1] for each in inventory.entries(draft, DEPLOYMENT)] == list("cad")
    inventory.put(draft, group, {"tags": "x" * 1800})
    assert len(draft.inventory) <= 2000
    with pytest.raises(BusError, match="2,000 bytes"):
        inventory.put(draft, ResourceId("s", "other"), {"tags": "x" * 200})
