"""Runs beside Microsoft's management SDK, in the environment of `az`."""

import sys
from datetime import timedelta

from azure.core.exceptions import HttpResponseError, ResourceNotFoundError
from azure.identity import EnvironmentCredential
from azure.mgmt.resource.resources import ResourceManagementClient
from azure.mgmt.servicebus import ServiceBusManagementClient

url, subscription = sys.argv[1], "33333333-3333-3333-3333-333333333333"
credential = EnvironmentCredential(authority=url, disable_instance_discovery=True)
groups = ResourceManagementClient(credential, subscription, base_url=url).resource_groups
client = ServiceBusManagementClient(credential, subscription, base_url=url)
bus = "shop", "shop-bus"


def refusal(call, *arguments):
    try:
        call(*arguments)
    except HttpResponseError as error:
        return error
    raise AssertionError("It was not refused.")


groups.create_or_update("shop", {"location": "westeurope"})
assert groups.check_existence("shop") and not groups.check_existence("other")
made = client.namespaces.begin_create_or_update(*bus, {"location": "westeurope"}).result()
assert (made.name, made.sku.name) == ("shop-bus", "Standard")
assert client.namespaces.update(*bus, {"tags": {"a": "b"}}).tags == {"a": "b"}
assert [each.name for each in client.namespaces.list()] == ["shop-bus"]
second = refusal(client.namespaces.begin_create_or_update, "shop", "second", {"location": "x"})
assert "is one namespace" in second.message
filtered = {"properties": {"ipRules": [{"ipMask": "192.0.2.1"}]}}
assert (
    "firewall"
    in refusal(client.namespaces.create_or_update_network_rule_set, *bus, filtered).message
)

for name in "cab":
    client.queues.create_or_update(*bus, name, {"properties": {"enablePartitioning": True}})
assert [each.name for each in client.queues.list_by_namespace(*bus, top=2)] == list("abc")
queue = client.queues.get(*bus, "a")
queue.lock_duration = timedelta(seconds=45)
updated = client.queues.create_or_update(*bus, "a", queue)
assert (updated.lock_duration.seconds, updated.max_size_in_megabytes) == (45, 16 * 1024)
assert updated.count_details.active_message_count == 0
client.queues.create_or_update_authorization_rule(
    *bus, "a", "app", {"properties": {"rights": ["Send"]}}
)
old = client.queues.list_keys(*bus, "a", "app")
new = client.queues.regenerate_keys(*bus, "a", "app", {"keyType": "PrimaryKey"})
assert new.primary_key != old.primary_key and new.secondary_key == old.secondary_key
client.queues.delete(*bus, "c")
assert isinstance(refusal(client.queues.get, *bus, "c"), ResourceNotFoundError)

client.namespaces.begin_delete(*bus).result()
groups.begin_delete("shop").result()
assert not list(groups.list())
