import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.templates.support import TYPE, by_tier, module, queue
from tests.topology.test_round_trips import entities
from trunkline.servicebus.entities import Right, new_description
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.rule_descriptions import CorrelationFilter, Rule, SqlAction, SqlFilter
from trunkline.templates import deployment, parameters, resources
from trunkline.templates.deployment import Deployment, Environment
from trunkline.templates.manifests import read_template
from trunkline.topology.definitions import Topology
from trunkline.topology.planning import make_plan


def read(*given, values=None, known=None, namespace=None, **sections):
    template = {"resources": list(given), **sections}
    return read_template(template, values or {}, known or {}, namespace)


def stated(manifest):
    return {each.path: each.stated for each in manifest.declarations}


def test_nested_resources_with_values_as_text():
    rule = {"type": "Rules", "name": "r", "properties": {"filter": {"sqlExpression": "a = 1"}}}
    subscription = {"type": "Subscriptions", "name": "s", "resources": [rule]}
    key = {"type": "authorizationRules", "name": "k", "properties": {"Rights": ["send"]}}
    properties = {"path": "x", "enableExpress": "false", "maxSizeInMegabytes": "2048"}
    properties |= {"defaultMessageTimeToLive": "14.00:00:00", "maxMessageSizeInKilobytes": 0}
    topic = {"type": "topics", "name": "a~b", "properties": properties}
    topic["resources"] = [subscription, key]
    manifest = read({"type": TYPE, "name": "ns", "sku": {"name": "Premium"}, "resources": [topic]})
    assert stated(manifest) == {
        "a/b": {"enable_express": False, "max_size_mb": 2048, "default_ttl_ms": 14 * 86_400_000},
        "a/b/Subscriptions/s": {},
    }
    assert manifest.declarations[0].keys[0].rights == {Right.SEND}
    assert manifest.declarations[1].rules == (Rule("r", SqlFilter("a = 1")),)
    assert (manifest.premium, manifest.remarks) == (True, ())


def test_loops_and_conditions():
    each = queue(
        "[concat('ns/', variables('names')[copyIndex()])]",
        copy={"name": "all", "count": "[length(variables('names'))]"},
        condition="[not(equals(copyIndex(), 1))]",
        properties={"maxDeliveryCount": "[copyIndex('all', 5)]"},
    )
    loop = {"name": "names", "count": 3, "input": "[concat('q', copyIndex('names', 1))]"}
    never = queue("[unknown()]", condition=False)
    assert stated(read(each, never, variables={"copy": [loop]})) == {
        "q1": {"max_delivery_count": 5},
        "q3": {"max_delivery_count": 7},
    }


def test_other_services_are_listed_and_never_evaluated():
    bad = "[unknown()]"
    site = {"type": "Microsoft.Web/sites", "name": bad, "condition": bad, "copy": {"count": bad}}
    sites = module({"resources": [site | {"type": "Microsoft.Sql/servers"}]}, bad) | {
        "condition": bad
    }
    role = {"type": f"{TYPE}/providers/roleAssignments", "name": bad}
    namespace = {"type": TYPE, "name": "ns", "location": bad, "tags": bad, "dependsOn": [bad]}
    manifest = read(
        site,
        sites,
        role,
        namespace,
        queue(),
        parameters={"password": {"type": "securestring"}},
        variables={"unused": bad},
        outputs={"key": {"value": bad}},
    )
    assert list(stated(manifest)) == ["q"]
    assert [each.split()[1].rstrip(",") for each in manifest.remarks] == [
        *("Microsoft.Web/sites", "Microsoft.Sql/servers", role["type"])
    ]


def test_modules_their_scopes_and_their_outputs():
    naming = {
        "parameters": {"stage": {"type": "string"}},
        "resources": [],
        "outputs": {
            "name": {"value": "[concat(parameters('stage'), '-q')]"},
            "no": {"value": "[no()]"},
        },
    }
    inner = {
        "parameters": {"it": {"type": "object"}, "count": {"type": "int", "defaultValue": 2}},
        "resources": [
            queue(
                "[concat('ns/', parameters('it').name)]",
                properties={"maxDeliveryCount": "[parameters('count')]"},
            )
        ],
    }
    named = "reference(resourceId('Microsoft.Resources/deployments', 'naming'), '2022-09-01')"
    it = {"name": f"[{named}.outputs.name.value]", "key": "[listKeys('storage', 'v').key]"}
    manifest = read(
        module(inner, it=it, count=None),
        module(naming, "naming", stage="[variables('stage')]"),
        module({"resources": [queue("[concat('ns/', variables('stage'))]")]}, "old", "outer"),
        variables={"stage": "prod"},
    )
    assert stated(manifest) == {"prod": {}, "prod-q": {"max_delivery_count": 2}}


def test_a_linked_template_is_named_and_forbids_pruning():
    linked = {"type": "Microsoft.Resources/deployments", "properties": {"templateLink": {}}}
    manifest = read(linked, queue())
    assert "Not read: resources[0]" in manifest.remarks[0]
    with pytest.raises(BusError, match="none can be pruned"):
        make_plan(manifest, Topology(), prune=True)


def test_what_is_not_enforced_is_named():
    properties = {"disableLocalAuth": True, "zoneRedundant": True, "encryption": "[reference('v')]"}
    network = {"type": f"{TYPE}/networkRuleSets", "name": "ns/default"}
    manifest = read(
        {"type": TYPE, "name": "ns", "properties": properties},
        network | {"properties": {"defaultAction": "Allow", "ipRules": [{"ipMask": "10.0.0.1"}]}},
        {"type": f"{TYPE}/IPFilterRules", "name": "ns/one"},
    )
    assert [each.split()[-1] for each in manifest.remarks] == [
        *("disableLocalAuth.", "encryption.", "zoneRedundant.", "ipRules.", "ipfilterrules.")
    ]


def test_an_entity_that_depends_on_its_place_in_azure_asks_for_it():
    unique = "uniqueString(resourceGroup().id)"
    assert list(stated(read(queue(f"[concat({unique}, '/q')]")))) == ["q"]
    named = queue(f"[concat('ns/', {unique})]")
    with pytest.raises(BusError, match=r"depend on resourceGroup\(\).*--subscription"):
        read(named, known={"resource_group": "my-rg"})
    known = {"resource_group": "my-rg", "subscription_id": Environment().subscription_id}
    assert list(stated(read(named, known=known))) == ["bmg7c6xu4tw46"]
    with pytest.raises(BusError, match=r"depend on newGuid\(\)"):
        read(queue("[concat('ns/', newGuid())]"))


def test_one_namespace_of_several():
    assert list(stated(read({"type": TYPE, "name": "spare"}, queue()))) == ["q"]
    assert list(stated(read(queue("a/p"), queue("b/q"), namespace="B"))) == ["q"]


def rule(**properties):
    return {
        "type": f"{TYPE}/topics/subscriptions/rules",
        "name": "ns/t/s/r",
        "properties": properties,
    }


def test_a_correlations_values_are_text():
    given = rule(correlationFilter={"properties": {"n": 1}, "requiresPreprocessing": True})
    assert read(given).declarations[-1].rules[0].filter == CorrelationFilter(properties={"n": "1"})


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ([], "deploys nothing of Service Bus"),
        ([queue("a/p"), queue("b/q")], "several namespaces: a, b"),
        ([queue("q")], r"resources\[0\].name: .*2 parts"),
        ([queue(properties={"lockDuration": "[no()]"})], r"\[0\].properties.lockDuration: .*'no'"),
        (
            [module({"resources": [queue("[no()]")]})],
            r"resources\[0\]: resources\[0\].name: .*'no'",
        ),
        ([queue(properties={"lockDuration": 5})], r"\('q'\): properties.lockDuration: expected"),
        ([queue(properties={"isAnonymousAccessible": True})], "does not support"),
        ([queue(), queue(properties={"requiresSession": True})], "differently"),
        ([rule(filterType="SqlFilter")], "needs sqlFilter.sqlExpression"),
        ([rule(sqlFilter={"sqlExpression": ""})], "the filter is empty"),
        ([rule(sqlExpression="a = 1")], "could widen"),
        ([rule(sqlFiltr={"sqlExpression": "a = 1"})], "could widen"),
        ([rule(condition="a = 1")], "the filter is empty"),
        ([rule(correlationFilter={"to": "a", "subject": "b"})], "could widen"),
        ([queue(copy={"name": "c", "count": 801})], "800 copies"),
        ([None], r"resources\[0\]: expected an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes(given, complaint):
    with pytest.raises(BusError, match=complaint):
        read(*given)


def test_limits_on_modules_and_resources(monkeypatch):
    nested = queue()
    for _ in range(11):
        nested = module({"resources": [nested]})
    with pytest.raises(BusError, match="modules are nested more than 10"):
        read(nested)
    monkeypatch.setattr(deployment, "RESOURCES_MAX", 50)
    loop = {"copy": {"name": "c", "count": 10}}
    with pytest.raises(BusError, match="more than 50 resources"):
        read(module({"resources": [queue(**loop)]}) | loop)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({}, "parameters.stage: this parameter needs a value"),
        ({"stage": "live"}, "allowed values are test, prod"),
        ({"stage": 1}, "expected a string"),
        ({"stage": "test", "count": 0}, "minValue is 1"),
        ({"stag": "test"}, "no such parameter. It has stage, count"),
        (parameters.from_file({"stage": {"vaule": "prod"}}), "parameters.stage: .*no `value`"),
        (parameters.from_file({"stage": {"reference": {}}}), "parameters.stage: .*Key Vault"),
    ],
)
def test_parameters_are_checked(values, complaint):
    declared = {
        "stage": {"$ref": "#/definitions/stage"},
        "count": {"type": "int", "minValue": 1, "nullable": True},
    }
    types = {"stage": {"type": "string", "allowedValues": ["test", "prod"]}}
    each = queue("[concat('ns/', parameters('stage'))]")
    with pytest.raises(BusError, match=complaint):
        read(each, values=values, parameters=declared, definitions=types)


def test_a_server_can_answer_for_azure():
    key = f"resourceId('{TYPE}/authorizationRules', 'ns', 'k')"
    outputs = {"key": {"type": "string", "value": f"[listKeys({key}, 'v').asked]"}}
    environment = Environment(
        look_up=lambda function, resource_id: {"asked": function + resource_id}
    )
    found = Deployment({"resources": [], "outputs": outputs}, {}, environment).outputs()
    assert found["key"]["value"].startswith("listkeys/subscriptions/")


@settings(max_examples=20)
@given(st.one_of(entities("e", kind) for kind in resources.KINDS.values()))
def test_every_setting_goes_to_resource_manager_and_back(entity):
    written, remarks = resources.settings_json(entity.description), []
    back = new_description(entity.kind, resources.read_settings(entity.kind, written, remarks))
    assert (resources.settings_json(back), remarks) == (written, [])
    assert back.default_ttl_ms == entity.description.default_ttl_ms


@pytest.mark.parametrize(
    "wanted", [SqlFilter("a = 1"), CorrelationFilter(reply_to="r", properties={"a": "b"})]
)
def test_rules_go_to_resource_manager_and_back(wanted):
    for each in Rule("r", wanted), Rule("r", wanted, SqlAction("SET b = 1")):
        assert resources.read_rule("r", resources.rule_json(each), []) == each


@pytest.mark.parametrize(("sku", "size"), [({"name": "Premium"}, 2048), (None, None)])
def test_a_module_reads_the_tier_that_another_states(sku, size):
    namespace = module({"resources": [{"type": TYPE, "name": "NS", "sku": sku}]}, "first")
    assert stated(read(by_tier(), namespace))["q"].get("max_message_size_kb") == size


def test_a_tier_is_not_assumed_of_a_namespace_that_comes_later():
    is_premium = f"[equals(reference(resourceId('{TYPE}', 'ns'), 'v', 'full').sku.name, 'Premium')]"
    early = module({"resources": [queue(condition=is_premium)]})
    template = {"resources": [early, {"type": TYPE, "name": "ns", "sku": {"name": "Premium"}}]}
    with pytest.raises(BusError, match="put it before"):
        read_template(template, {}, {}, tier=lambda: "Standard")


def test_a_module_with_a_secure_output_gives_its_others():
    outputs = {"name": {"value": "ns"}, "key": {"value": "[listKeys('k', 'v').primaryKey]"}}
    name = "[concat(listOutputsWithSecureValues('m', 'v').name, '/q')]"
    assert list(stated(read(module({"resources": [], "outputs": outputs}), queue(name)))) == ["q"]


@pytest.mark.parametrize(
    "test",
    [
        "equals(resourceGroup().name, 'shop-prod')",
        "equals(last(split(toUpper(resourceGroup().name), '-')), 'PROD')",
        "endsWith(resourceGroup().id, 'prod')",
        "coalesce(tryGet(createObject('shop-prod', true()), resourceGroup().name), false())",
    ],
)
def test_a_condition_is_never_decided_by_a_made_up_value(test):
    """Or --prune would delete what only production has."""
    given = queue(), queue("ns/audit", condition=f"[{test}]")
    with pytest.raises(BusError, match="--resource-group"):
        read(*given)
    known = {"resource_group": "shop-prod", "subscription_id": "s"}
    assert list(stated(read(*given, known=known))) == ["audit", "q"]


def test_a_groups_tags_are_not_taken_for_absent():
    with pytest.raises(BusError, match="only Azure knows"):
        read(queue(condition="[empty(tryGet(resourceGroup(), 'tags'))]"))


def test_one_place_is_no_geo_replication_and_a_lock_is_no_protection():
    def remarks(*places):
        properties = {"geoDataReplication": {"locations": [{"locationName": n} for n in places]}}
        return read({"type": TYPE, "name": "ns", "properties": properties}).remarks

    assert not remarks("a") and "geoDataReplication" in remarks("a", "b")[0]
    assert "No lock" in read(queue(), {"type": "Microsoft.Authorization/locks"}).remarks[0]


def many(each):
    return queue(properties={"copy": [{"name": "a", "count": 800, "input": each}]})


LOOP = {"copy": {"name": "c", "count": 100}}


@pytest.mark.parametrize(
    ("given", "limit"),
    [
        (many("[[" + "x" * 1000 + "]"), "steps"),
        (many({"k" * 1000: 1}), "steps"),
        (many("[no()]"), "steps"),
        (queue(resources=[{"type": "a.b/c"}] * 300, **LOOP), "steps"),
        (queue(properties={"a": 1, "b": 1, "c": 1}, **LOOP), "steps"),
        ({"type": "a.b/" + "c" * 1000}, "1,000 characters"),
        (module({"resources": [{"type": "a.b/" + "c" * 1000}]}), "1,000 characters"),
        (queue("ns/" + "q" * 1000), "1,000 characters"),
    ],
    ids=range(8),
)
def test_all_that_a_loop_can_multiply_is_paid_for(monkeypatch, given, limit):
    monkeypatch.setattr("trunkline.templates.values.WORK_MAX", 20_000)
    with pytest.raises(BusError, match=limit):
        read(given)


def test_slow_steps_meet_a_limit_of_time(monkeypatch):
    monkeypatch.setattr("trunkline.templates.values.CPU_S_MAX", -1)
    with pytest.raises(BusError, match="seconds to evaluate"):
        read(many(1))
