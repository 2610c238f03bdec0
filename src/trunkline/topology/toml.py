"""Trunkline's own file: reading it, and writing a topology as one."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from trunkline.servicebus.addresses import subscription_path
from trunkline.servicebus.entities import SETTINGS, Kind
from trunkline.servicebus.rule_descriptions import Rule
from trunkline.servicebus.validation import Location
from trunkline.topology import documents, fields
from trunkline.topology.declarations import Declaration, Manifest
from trunkline.topology.definitions import Topology

_NAMES = {setting.element: setting.name for setting in SETTINGS.values()}
_ELEMENT = re.compile(rf"(?<!')\b({'|'.join(_NAMES)})\b(?!')")
_TABLES = {Kind.QUEUE: "queues", Kind.TOPIC: "topics", Kind.HYBRID_CONNECTION: "hybrid_connections"}


class _Subscription(fields.SubscriptionFields):
    rules: dict[str, fields.RuleFields] | None = None

    def named_rules(self) -> tuple[Rule, ...] | None:
        if self.rules is None:
            return None
        return tuple(rule.named(name) for name, rule in self.rules.items())


class _Topic(fields.TopicFields):
    subscriptions: dict[str, _Subscription] = Field(default_factory=dict)


class _Namespace(fields.ConfigTable):
    name: str | None = Field(default=None, pattern=r"^[A-Za-z0-9][A-Za-z0-9-]{0,49}$")
    tier: Annotated[str | None, fields.one_of("standard", "premium")] = None
    revision: int | str | None = None  # only makes the file differ from an earlier one


class File(fields.ConfigTable):
    """All but `[server]`, which the server's own reader adds."""

    namespace: _Namespace = Field(default_factory=_Namespace)
    queues: dict[str, fields.QueueFields] = Field(default_factory=dict)
    topics: dict[str, _Topic] = Field(default_factory=dict)
    hybrid_connections: dict[str, fields.HybridConnectionFields] = Field(default_factory=dict)

    def manifest(self) -> Manifest:
        tier = self.namespace.tier
        return Manifest(
            tuple(self._declarations()),
            name=self.namespace.name,
            premium=None if tier is None else tier == "premium",
            respell=_respell,
        )

    def _declarations(self) -> Iterator[Declaration]:
        for name, queue in self.queues.items():
            yield _declaration(name, queue)
        for name, topic in self.topics.items():
            yield _declaration(name, topic)
            for child, given in topic.subscriptions.items():
                where = locate(("topics", name, "subscriptions", child))
                path = subscription_path(name, child)
                yield Declaration(where, path, given.kind, given.stated(), given.named_rules())
        for name, connection in self.hybrid_connections.items():
            yield _declaration(name, connection)


def write(topology: Topology) -> str:
    import tomli_w  # a server's start has no use for it

    file: dict[str, Any] = {name: {} for name in _TABLES.values()}
    topics: dict[str, Any] = {}
    for each in documents.exported(topology):
        settings = documents.exported_settings(each.description)
        table = {setting.name: documents.spelt(each.description, setting) for setting in settings}
        if each.topic:
            table["rules"] = documents.rules_document(each.rules)
            topics[each.topic.lower()].setdefault("subscriptions", {})[each.name] = table
        else:
            file[_TABLES[each.kind]][each.path] = topics[each.path.lower()] = table
    # Never nothing at all, which is what a failed export leaves.
    return tomli_w.dumps({name: each for name, each in file.items() if each} or {"queues": {}})


def locate(location: Location) -> str:
    keys = map(str, location)
    return ".".join(key if re.fullmatch(r"[\w-]+", key) else json.dumps(key) for key in keys)


def _declaration(name: str, given: fields.EntityFields) -> Declaration:
    return Declaration(locate((_TABLES[given.kind], name)), name, given.kind, given.stated())


def _respell(text: str) -> str:
    return _ELEMENT.sub(lambda found: _NAMES[found[0]], text)
