"""A template's Service Bus resources, as a manifest."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from trunkline.servicebus.entities import AuthorizationRule, Kind
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.rule_descriptions import Rule
from trunkline.templates import resources
from trunkline.templates.deployment import Deployment, Environment, Resource
from trunkline.templates.resources import KEYS, KINDS, NAMESPACE, NETWORK_RULES, RULE, path_of
from trunkline.templates.values import Budget, Failed, at
from trunkline.topology.declarations import Declaration, Manifest, mistake

Named = TypeVar("Named", Rule, AuthorizationRule)

# Fields of Environment, with the option that sets each.
_GUESSABLE = {
    "resource_group": "--resource-group",
    "location": "--location",
    "subscription_id": "--subscription",
}
_OTHER_ID = "11111111-1111-1111-1111-111111111111"
_MADE_UP = "\N{SNOWMAN}"  # no name has it, so it marks all that is made of a made-up value
_LOCKS = re.compile(r"(microsoft\.authorization|.*/providers)/locks", re.IGNORECASE)
_REMARK_STEPS = 100
_OTHER_TIME = timedelta(days=400, hours=1, minutes=1, seconds=1)


def read_template(
    template: Any,
    given: Mapping[str, Any],
    known: Mapping[str, Any],
    namespace: str | None = None,
    tier: Callable[[], str | None] = lambda: None,
) -> Manifest:
    """Away from Azure, where only the fields of Environment in `known` are.

    The rest are made up. That does no harm to a namespace's name, which is where templates use
    them. If other values would give other entities, or one is compared, they are asked for instead.
    """
    environment = Environment(**known, tier=tier)
    deployment = Deployment(template, given, environment)
    manifest = manifest_of(deployment, namespace)
    others: dict[str, Any] = dict.fromkeys(_GUESSABLE.keys() - known.keys(), _MADE_UP * 36)
    options = ", ".join(option for name, option in _GUESSABLE.items() if name in others)
    if not deployment.asked - {"deployment"}:
        return manifest
    other = replace(environment, tenant_id=_OTHER_ID, now=environment.now + _OTHER_TIME, **others)
    second = Deployment(template, given, other, _MADE_UP)
    try:
        place = _namespaces(deployment.resources()).index(manifest.name or "")
        again = manifest_of(second, _namespaces(second.resources())[place])
    except (BusError, IndexError):
        again = Manifest()
    is_same = (again.declarations, again.keys) == (manifest.declarations, manifest.keys)
    if second.has_tested_watched or not is_same:
        asked = ", ".join(f"{name}()" for name in sorted(deployment.asked - {"deployment"}))
        raise mistake(
            f"its entities depend on {asked}, which only Azure knows. Give "
            + (f"{options}, or " if options else "")
            + "a value for the parameter that has such a default."
        )
    return manifest


def manifest_of(deployment: Deployment, namespace: str | None = None) -> Manifest:
    """Of the namespace that is named, or of the only one that has anything in it."""
    found = deployment.resources()
    if not found:
        linked = "".join(f" {each} is linked: apply its file." for each in deployment.linked)
        raise mistake(f"the template deploys nothing of Service Bus.{linked}")
    name = _chosen(found, namespace)
    gathered = _Gathered(deployment.budget)
    for resource in found:
        if resource.names[0].lower() == name:
            gathered.add(resource)
    others = [each for each in _namespaces(found) if each != name]
    remarks = [
        *map(_skipped, deployment.skipped),
        *(f"Skipped: the namespace {each}." for each in others),
        *(f"Not read: {each}, which links to another template." for each in deployment.linked),
        *dict.fromkeys(gathered.remarks),
    ]
    return Manifest(
        gathered.declarations(),
        gathered.keys,
        name,
        gathered.premium,
        tuple(remarks),
        tuple(f"The linked template at {each}" for each in deployment.linked),
        existing=frozenset(_existing(deployment, name)),
        kinds=frozenset(KINDS.values()),
        network_limits=tuple(dict.fromkeys(gathered.network_limits)),
    )


def _skipped(kind: str) -> str:
    warning = " No lock protects anything here." if _LOCKS.fullmatch(kind) else ""
    return f"Skipped: {kind}, which is another service's.{warning}"


def _existing(deployment: Deployment, namespace: str) -> Iterator[str]:
    for each in deployment.existing:
        if each.type in KINDS:
            names = deployment.budget.attempt(partial(getattr, each, "names"), each.where)
            if not isinstance(names, Failed) and names[0].lower() == namespace:
                yield path_of(names[1:]).lower()


def _namespaces(found: Sequence[Resource]) -> list[str]:
    return list(dict.fromkeys(each.names[0].lower() for each in found))


def _chosen(found: Sequence[Resource], wanted: str | None) -> str:
    names = _namespaces(found)
    if wanted is not None:
        if wanted.lower() not in names:
            raise mistake(f"it has no namespace {wanted!r}, only {', '.join(names[:20])}.")
        return wanted.lower()
    used = _namespaces([each for each in found if each.type in (*KINDS, *KEYS, RULE)])
    if len(used) > 1:
        listed = ", ".join(used[:20])
        raise mistake(f"it fills several namespaces: {listed}. Choose one with --namespace.")
    return (used or names)[0]


class _Gathered:
    """Resources come in any order, and a parent may not come at all: it exists already."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.network_limits: list[str] = []
        self.premium: bool | None = None
        self.remarks: list[str] = []
        self._entities: dict[str, Declaration] = {}
        self._rules: dict[str, dict[str, Rule]] = {}
        self._keys: dict[str, dict[str, AuthorizationRule]] = {}  # "" is the namespace

    @property
    def keys(self) -> tuple[AuthorizationRule, ...]:
        return tuple(self._keys.get("", {}).values())

    def declarations(self) -> tuple[Declaration, ...]:
        return tuple(
            replace(
                each,
                rules=tuple(self._rules[path].values()) if path in self._rules else None,
                keys=tuple(self._keys.get(path, {}).values()),
            )
            for path, each in sorted(self._entities.items())
        )

    def add(self, resource: Resource) -> None:
        kind, names = resource.type, resource.names[1:]
        where = f"{resource.where} ({'/'.join(names)!r})" if names else resource.where
        remarks: list[str] = []
        with at(where):
            if kind in KINDS:
                stated = resources.read_settings(KINDS[kind], resource.value("properties"), remarks)
                self._entity(where, names, KINDS[kind], stated)
            elif kind == RULE:
                rule = resources.read_rule(names[2], resource.value("properties"), remarks)
                path = self._entity(where, names[:2], Kind.SUBSCRIPTION, None)
                _put(self._rules.setdefault(path, {}), rule)
            elif kind in KEYS:
                key = resources.read_key(names[-1], resource.value("properties"), remarks)
                owner = KEYS[kind]
                path = self._entity(where, names[:1], owner, None) if owner else ""
                _put(self._keys.setdefault(path, {}), key)
            else:
                self._namespace_part(resource)
            self._budget.spend(8 + (_REMARK_STEPS + len(where) // 16) * len(remarks))
        self.remarks += [f"{where}: {each}" for each in remarks]

    def _namespace_part(self, resource: Resource) -> None:
        if resource.type == NAMESPACE and (tier := resource.value("sku", "name")):
            self.premium = str(tier).lower() == "premium"
        if resource.type in (NAMESPACE, NETWORK_RULES):
            lacking = resources.unenforced(resource.type, resource.value)
        else:
            lacking = [resource.type.removeprefix(f"{NAMESPACE}/")]
        self.remarks += [f"Not applied, and not enforced: the namespace's {n}." for n in lacking]
        self.network_limits += [n for n in lacking if n.lower() in resources.NETWORK_LIMITS]

    def _entity(
        self, where: str, names: Sequence[str], kind: Kind, stated: dict[str, Any] | None
    ) -> str:
        if kind is Kind.SUBSCRIPTION:
            self._entity(where, names[:1], Kind.TOPIC, None)
        path = path_of(names)
        new = Declaration(where, path, kind, stated, adds_rules=True, kept=resources.KEPT)
        old = self._entities.setdefault(path.lower(), new)
        if old.kind is not kind or (None not in (old.stated, stated) and old.stated != stated):
            raise mistake(f"{old.where} declares '{path}' differently.")
        if old.stated is None and stated is not None:
            self._entities[path.lower()] = new
        return path.lower()


def _put(named: dict[str, Named], new: Named) -> None:
    if named.setdefault(new.name.lower(), new) != new:
        raise mistake(f"another resource declares {new.name!r} differently.")
