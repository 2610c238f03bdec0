"""Each resource as Resource Manager shows it: from the catalogue, or from a draft of it.

Terraform takes any difference from what it wrote for a change to make, and some for a reason to
delete the entity. So an entity keeps its *spellings*: for each property that was written otherwise
than we would show it, our value and the written one. A spelling counts while ours is the same.
"""

import json
from dataclasses import dataclass, replace

from pydantic.alias_generators import to_camel

from trunkline.gateway.resource_manager import inventory
from trunkline.gateway.resource_manager.ids import GROUP, ResourceId
from trunkline.model.admin.draft import PARTITIONS, Draft, find_rule
from trunkline.model.catalogue import Catalogue, Entity
from trunkline.servicebus.addresses import subscription_path
from trunkline.servicebus.atom_xml import write_time_ms
from trunkline.servicebus.connection_string import ConnectionString
from trunkline.servicebus.entities import AuthorizationRule, EntityDescription, Kind, settings_of
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.rule_descriptions import Rule
from trunkline.servicebus.settings import Type
from trunkline.templates import resources
from trunkline.templates.resources import KEYS, KINDS, NAMESPACE, NETWORK_RULES, RULE
from trunkline.templates.values import member
from trunkline.topology.documents import Document

SIZE = "maxSizeInMegabytes"
_PARTITIONING = "enablePartitioning"
_SPELLING_CHARS_MAX = 400


class Refusal(BusError):
    """With the code by which Resource Manager's clients know it."""

    def __init__(self, status: int, code: str, description: str) -> None:
        faults = {403: Fault.UNAUTHORIZED, 404: Fault.NOT_FOUND}
        super().__init__(faults.get(status, Fault.NOT_ALLOWED), description)
        self.status = status
        self.code = code


@dataclass(frozen=True)
class View:
    source: Catalogue | Draft
    endpoint: ConnectionString  # where this caller reaches the namespace, without a key

    def show(self, resource: ResourceId) -> Document | None:
        """None if it is not there. The caller has checked its group and its namespace."""
        if resource.type in KINDS:
            entity = self.entity(resource)
            return self.entity_json(resource.parent, entity) if entity else None
        if resource.type == RULE:
            rule = self.rule(resource)
            return self.rule_json(resource.parent, rule) if rule else None
        if resource.type in KEYS:
            key = self.key(resource)
            return self.key_json(resource.parent, key) if key else None
        if resource.type == NETWORK_RULES:
            return self._network_rules_json(resource)
        entry = inventory.find(self.source, resource)
        return entry and self.entry_json(resource.subscription, entry)

    def require(self, resource: ResourceId) -> Document:
        self.require_parents(resource)
        if shown := self.show(resource):
            return shown
        raise self.missing(resource)

    def require_parents(self, resource: ResourceId) -> None:
        if resource.names:
            parent = resource.parent
            self.require_parents(parent)
            find = self.entity if parent.type in KINDS else self.show
            if not find(parent):
                raise self.missing(parent, "ParentResourceNotFound")

    def missing(self, resource: ResourceId, code: str = "ResourceNotFound") -> Refusal:
        if resource.type == GROUP:
            text = f"Resource group '{resource.group}' could not be found."
            return Refusal(404, "ResourceGroupNotFound", text)
        text = (
            f"The resource '{resource.spelt_type}/{'/'.join(resource.names)}' under resource "
            f"group '{resource.group}' was not found."
        )
        if resource.type == NAMESPACE and (own := self.namespace):
            found = inventory.id_of(own)
            text += f" This server's namespace is '{found.name}', in '{found.group}'."
        elif resource.type == NAMESPACE:
            text += " Create it, and it will stand for this server, with all its entities."
        return Refusal(404, code, text)

    @property
    def namespace(self) -> Document | None:
        """Its entry."""
        return next(iter(inventory.entries(self.source, NAMESPACE)), None)

    @property
    def is_premium(self) -> bool:
        return (entry := self.namespace) is not None and entry["sku"]["name"] == "Premium"

    def path_of(self, resource: ResourceId) -> str:
        """Of a queue, topic or subscription. Only the other APIs can make a name with a real ~."""
        name, *more = resource.names[1:]
        root = resources.path_of([name])
        if self.source.find(name) and not self.source.find(root):
            root = name
        return subscription_path(root, more[0]) if more else root

    def entity(self, resource: ResourceId) -> Entity | None:
        found = self.source.find(self.path_of(resource))
        return found if found and found.kind is KINDS[resource.type] else None

    def rule(self, resource: ResourceId) -> Rule | None:
        subscription = self.entity(resource.parent)
        return find_rule(subscription, resource.name) if subscription else None

    def keys_of(self, owner: ResourceId) -> tuple[AuthorizationRule, ...]:
        if owner.type == NAMESPACE:
            return self.source.keys
        entity = self.entity(owner)
        return entity.description.authorization_rules if entity else ()

    def key(self, resource: ResourceId) -> AuthorizationRule | None:
        name = resource.name.lower()
        return next(
            (key for key in self.keys_of(resource.parent) if key.name.lower() == name), None
        )

    def secrets(self, resource: ResourceId) -> Document | None:
        """What `listKeys` gives."""
        if (key := self.key(resource)) is None:
            return None
        owner = self.entity(resource.parent) if KEYS[resource.type] else None
        place = replace(self.endpoint, key_name=key.name, entity_path=owner.path if owner else None)
        return {
            "keyName": key.name,
            "primaryKey": key.primary_key,
            "secondaryKey": key.secondary_key,
            "primaryConnectionString": replace(place, key=key.primary_key).text(),
            "secondaryConnectionString": replace(place, key=key.secondary_key).text(),
        }

    def entry_json(self, subscription: str, entry: Document) -> Document:
        resource = replace(inventory.id_of(entry), subscription=subscription)
        properties = {**entry.get("properties", {}), "provisioningState": "Succeeded"}
        if resource.type == NAMESPACE:
            endpoint = f"https://{replace(self.endpoint, port=self.endpoint.port or 443).netloc}/"
            properties |= {"serviceBusEndpoint": endpoint, "status": "Active"}
        own = {name: entry[name] for name in ("location", "tags", "sku") if name in entry}
        return _document(resource, properties) | own

    def entity_json(self, parent: ResourceId, entity: Entity) -> Document:
        properties = self.settings_json(entity.description)
        properties["createdAt"] = write_time_ms(entity.created_ms)
        properties["updatedAt"] = write_time_ms(entity.updated_ms)
        return self._child_json(parent, f"{entity.kind}s", name_of(entity), properties)

    def settings_json(self, description: EntityDescription) -> Document:
        properties = resources.settings_json(description)
        for name, (ours, written) in json.loads(description.spellings or "{}").items():
            if properties.get(name) == ours:
                properties[name] = written
        # Below Premium, Azure takes the size of one partition and shows that of all.
        if properties.get(_PARTITIONING) and not self.is_premium:
            properties[SIZE] *= PARTITIONS
        return properties

    def rule_json(self, subscription: ResourceId, rule: Rule) -> Document:
        return self._child_json(subscription, "rules", rule.name, resources.rule_json(rule))

    def key_json(self, owner: ResourceId, key: AuthorizationRule) -> Document:
        return self._child_json(owner, "authorizationrules", key.name, resources.key_json(key))

    def _network_rules_json(self, resource: ResourceId) -> Document | None:
        entry = inventory.find(self.source, resource.parent)
        if entry is None or resource.name.lower() != "default":
            return None
        properties = {
            "defaultAction": "Allow",
            "publicNetworkAccess": "Enabled",
            "ipRules": [],
            "virtualNetworkRules": [],
            "trustedServiceAccessEnabled": entry.get("trusts_services", False),
        }
        return self._child_json(resource.parent, "networkrulesets", "default", properties)

    def _child_json(
        self, parent: ResourceId, kind: str, name: str, properties: Document
    ) -> Document:
        document = _document(parent.child(kind, name), properties)
        return document | {"location": entry["location"]} if (entry := self.namespace) else document


def name_of(entity: Entity) -> str:
    return entity.name if entity.kind is Kind.SUBSCRIPTION else resources.name_of(entity.path)


def with_spellings(description: EntityDescription, given: Document) -> EntityDescription:
    """`given` has the properties from which the description was made."""
    ours, spellings = resources.settings_json(description), {}
    for setting in settings_of(description.kind):
        name = to_camel(setting.name)
        written = member(given, name)
        is_text = isinstance(written, str) and len(written) <= _SPELLING_CHARS_MAX
        is_spelling = (
            (is_text and setting.is_duration and written.startswith("P") and written.isupper())
            or (is_text and setting.type is Type.TARGET)
            # `serve --partitions` decides this one, and Terraform would replace the entity.
            or (name == _PARTITIONING and isinstance(written, bool))
        )
        if is_spelling and name in ours and written not in ("", ours[name]):
            spellings[name] = [ours[name], written]
    if not (spellings or description.spellings):
        return description
    return replace(description, spellings=json.dumps(spellings))


def _document(resource: ResourceId, properties: Document) -> Document:
    return {
        "id": str(resource),
        "name": resource.name,
        "type": resource.spelt_type,
        "properties": properties,
    }
