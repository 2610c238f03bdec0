"""A template's resources, once its loops, conditions and modules are worked out.

    deployment = Deployment(template, {"stage": "prod"}, Environment(resource_group="shop"))
    for resource in deployment.resources():
        print(resource.type, resource.names, resource.value("properties"))

Only Service Bus's resources are evaluated, and a module only if it holds one or is asked for an
output. A large template takes seconds of CPU, so a server runs this on a thread.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

from trunkline.templates import functions, hashes, parameters, syntax
from trunkline.templates.scopes import Context, Run, Scope
from trunkline.templates.values import (
    MODULE_DEPTH_MAX,
    RESOURCES_MAX,
    Budget,
    Failed,
    LimitError,
    at,
    expect,
    member,
    short,
    usable,
)
from trunkline.topology.declarations import mistake

PROVIDER = "Microsoft.ServiceBus"
NAMESPACE = f"{PROVIDER.lower()}/namespaces"

_MODULE = "microsoft.resources/deployments"
_SYMBOL = re.compile(r"(.+?)(?:\[(\d{1,9})\])?", re.DOTALL)
_TIME_PARTS = {"yyyy": "%Y", "yy": "%y", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S"}
_TIME_PART = re.compile("|".join(_TIME_PARTS))
_OTHER_TIME_PARTS = re.compile(r"[yMdHhmsfFgKtz\\']")
_WHOLE_TIMES = {
    "u": "yyyy-MM-dd HH:mm:ssZ",
    "o": "yyyy-MM-ddTHH:mm:ss.0000000Z",
    "d": "MM/dd/yyyy",
}
_UNKNOWN = Failed(mistake("only Azure knows this resource's state."))
_NO_ID = "00000000-0000-0000-0000-000000000000"


@dataclass(frozen=True)
class Environment:
    """What Azure would know of the deployment."""

    subscription_id: str = _NO_ID
    resource_group: str = "trunkline"
    location: str = "local"
    tenant_id: str = _NO_ID
    name: str = "trunkline"
    now: datetime = datetime(2000, 1, 1, tzinfo=UTC)
    group_tags: Mapping[str, str] | None = None  # None: not known
    # The tier of a namespace that the template reads and does not deploy, if it is known.
    tier: Callable[[], str | None] = lambda: None
    # For `reference` and the `list` functions. It is given the function's name in lower case and a
    # resource's id, and returns None if it cannot answer.
    look_up: Callable[[str, str], Any] = lambda function, resource_id: None


@dataclass(eq=False)
class Resource:
    """One resource, or one copy of it. Its parts are evaluated as they are asked for."""

    type: str  # in full, in lower case
    where: str
    _source: "_Source" = field(repr=False)
    _context: Context = field(repr=False)
    _parent: "Resource | None" = field(repr=False)
    _environment: Callable[[], Environment] = field(repr=False)

    @property
    def group(self) -> str:
        """Its resource group, which a module may choose."""
        with at(self.where):
            return self._environment().resource_group

    @cached_property
    def names(self) -> tuple[str, ...]:
        """One for each segment of the type: the namespace's, the topic's, and so on."""
        with at(f"{self.where}.name"):
            names = tuple(short(self.value("name")).split("/"))
            if self._parent and self._source.is_relative:
                names = self._parent.names + names
            if len(names) != (count := self.type.count("/")) or not all(names):
                raise mistake(f"a {self.type} has a name of {count} parts, with / between them.")
        return names

    def value(self, *path: str) -> Any:
        """A part, such as `"sku", "name"`. None if it has none."""
        with at(self.where):
            return self._context.scope.run.budget.whole(self._part(*path))

    def _part(self, *path: str) -> Any:
        """As `value`, but members may be `Failed`."""
        budget, given, where = self._context.scope.run.budget, self._source.json, self.where
        steps = list(path)
        # Loops make members of their own, so an object with one is evaluated whole.
        while steps and isinstance(given, dict) and not isinstance(given.get("copy"), list):
            where = f"{where}.{steps[0]}"
            given = budget.member(given, steps.pop(0), None)
        value = self._context.evaluate(given, where)
        for step in steps:
            value = None if value is None else budget.member(expect(value, dict), step, None)
        return value

    @property
    def _path(self) -> str:
        return _path_in(_split_id(self.type, *self.names)[1])

    @cached_property
    def _is_deployed(self) -> bool:
        with at(f"{self.where}.condition"):
            condition = self.value("condition")
            budget = self._context.scope.run.budget
            is_wanted = condition is None or functions.call("bool", [condition], budget)
            return bool(is_wanted) and not self.value("existing")


@dataclass(eq=False)
class _Source:
    """A resource as it is written."""

    json: dict[str, Any]
    type: str  # in full, as written
    is_relative: bool  # its type and name go on from its parent's
    where: str
    children: list["_Source"] = field(default_factory=list)

    @property
    def is_ours(self) -> bool:
        kind = self.type.lower()
        return kind.startswith(f"{PROVIDER.lower()}/") and "/providers/" not in kind

    @property
    def is_module(self) -> bool:
        return self.type.lower() == _MODULE

    @property
    def inner_template(self) -> Any:
        properties = member(self.json, "properties")
        return member(properties, "template") if isinstance(properties, dict) else None


class Deployment:
    def __init__(
        self,
        template: Any,
        given: Mapping[str, Any] | None = None,
        environment: Environment | None = None,
        watched: str = "",
    ) -> None:
        """`given` has parameters' values. Any mistake in the template raises BusError.

        `has_tested_watched` tells whether a text with the character `watched` was compared.
        """
        self.existing: list[Resource] = []  # of Service Bus: named, and not deployed
        self.skipped: dict[str, None] = {}  # the types of other services' resources
        self.linked: dict[str, None] = {}  # the places of templates that are elsewhere
        self.asked: set[str] = set()  # the functions that have read the environment
        self._run = Run(watched=watched)
        self._unindexed: list[Resource] = []
        self._by_path: dict[str, Resource] = {}
        self._assumed: set[str] = set()  # the paths of namespaces that were taken to exist
        self._count = self._guids = 0
        self._holding: dict[int, bool] = {}  # by id(): whether a module may hold ours
        if not isinstance(template, dict) or member(template, "resources") is None:
            raise mistake("this is not a template: it has no resources.")
        values = dict(given or {})
        for name, value in values.items():
            with at(f"parameters.{name}"):
                definition = parameters.definition_of(template, name)
                if not isinstance(value, Failed):
                    parameters.check(value, definition, template)
        chosen = environment or Environment()
        self._root = _Template(self, template, partial(member, values), lambda: chosen)

    @property
    def budget(self) -> Budget:
        return self._run.budget

    @property
    def has_tested_watched(self) -> bool:
        return self._run.has_tested_watched

    def resources(self) -> list[Resource]:
        """Service Bus's, in the template's order, which may put a child before its parent."""
        return self._resources

    @cached_property
    def _resources(self) -> list[Resource]:
        found = []
        with at("the template"):
            for resource in self._root.deployed():
                found.append(resource)
                self._unindexed.append(resource)
        for early in filter(None, map(self._deploying, tuple(self._assumed))):
            raise mistake(f"{early.where}: put it before the module whose condition reads it.")
        return found

    def _deploying(self, path: str) -> Resource | None:
        """In any module, of those that have been found so far."""
        while self._unindexed:
            resource = self._unindexed.pop()
            if isinstance(own := self.budget.attempt(partial(getattr, resource, "_path"), ""), str):
                self._by_path[own] = resource
        return self._by_path.get(path)

    def outputs(self) -> dict[str, Any]:
        """As Resource Manager reports them: each with its `type` and `value`."""
        with at("outputs"):
            outputs: dict[str, Any] = self._run.budget.whole(self._root.outputs)
        return outputs

    def each_output(self) -> Iterator[tuple[str, dict[str, Any] | Failed]]:
        """For a caller that can do without some. A secure one has no value."""
        template = self._root._json

        def shown(name: str) -> dict[str, Any]:
            definition = expect(member(template, "outputs")[name], dict)
            kind = parameters.output_type(definition, template, self.budget)
            if kind.startswith("secure"):
                return {"type": kind}
            return {**self.budget.whole(self._root.outputs[name]), "type": kind}

        with at("outputs"):
            for name in self._root.outputs:
                yield name, self.budget.attempt(partial(shown, name), name)


class _Template:
    """The root template, or one copy of a module."""

    def __init__(
        self,
        deployment: Deployment,
        json: dict[str, Any],
        given: Callable[[str], Any],
        environment: Callable[[], Environment],
        where: str = "",
        depth: int = 0,
        outer: Context | None = None,
    ) -> None:
        """With `outer`, its expressions are evaluated there, as in an old nested template."""
        self._deployment = deployment
        self._budget = deployment._run.budget
        self._json = json
        self._environment = environment
        self._where = where
        self._depth = depth
        self._context = outer or Context(Scope(json, given, self._function, deployment._run, where))
        self._copies: dict[tuple[_Source, Resource | None], list[Resource]] = {}
        self._modules: dict[Resource, _Template] = {}

    def deployed(self) -> Iterator[Resource]:
        for source in self._sources.values():
            yield from self._deployed(source, None)

    @cached_property
    def outputs(self) -> dict[str, Any]:
        declared = expect(member(self._json, "outputs") or {}, dict)
        return {
            name: self._budget.attempt(
                partial(self._output, each, f"{self._where}outputs.{name[:100]}"), name
            )
            for name, each in declared.items()
        }

    def _output(self, given: Any, where: str) -> dict[str, Any]:
        self._budget.spend(4)
        kind, loop = member(expect(given, dict), "type"), member(given, "copy")
        if self._context.evaluate(member(given, "condition", True), where) is False:
            return {"type": kind, "value": None}
        if not isinstance(loop, dict):
            return {"type": kind, "value": self._context.evaluate(member(given, "value"), where)}
        return {"type": kind, "value": self._context.repeated({**loop, "name": ""}, where)}

    @cached_property
    def _sources(self) -> dict[str, _Source]:
        return self._read(self._json, None, self._where)

    def _read(self, holder: Any, parent: _Source | None, where: str) -> dict[str, _Source]:
        """By symbolic name, or else by position."""
        sources = {}
        with at(f"{where}resources"):
            given = expect(member(holder, "resources") or [], list, dict)
        for key, json in given.items() if isinstance(given, dict) else enumerate(given):
            self._budget.spend(4 + len(where) // 16)
            place = f"{where}resources" + (f"[{key}]" if isinstance(key, int) else f".{key[:100]}")
            with at(place):
                written = self._context.evaluate(member(expect(json, dict), "type"), place)
                kind = short(written).partition("@")[0].strip("/")
                is_relative = parent is not None and "." not in kind.partition("/")[0]
                full = short(f"{parent.type}/{kind}") if parent and is_relative else kind
            self._budget.touch(full)
            source = sources[str(key)] = _Source(json, full, is_relative, place)
            source.children = list(self._read(json, source, f"{place}.").values())
        return sources

    def _deployed(self, source: _Source, parent: Resource | None) -> Iterator[Resource]:
        if not self._matters(source, self._depth):
            return
        for resource in self._copies_of(source, parent):
            self._deployment._count += 1
            if self._deployment._count > RESOURCES_MAX:
                raise LimitError(f"there are more than {RESOURCES_MAX:,} resources.")
            if source.is_ours and resource._is_deployed:
                yield resource
            elif source.is_ours and member(source.json, "existing"):
                self._deployment.existing.append(resource)
            elif source.is_module and resource._is_deployed:
                if source.inner_template is None:
                    self._deployment.linked[source.where] = None
                else:
                    yield from self._module(resource).deployed()
            for child in source.children:  # a condition does not pass to them
                yield from self._deployed(child, resource)

    def _matters(self, source: _Source, depth: int) -> bool:
        """Whether it may hold a resource of ours. Notes those of other services meanwhile."""
        self._budget.spend(1)
        matters = source.is_ours
        if source.is_module:
            matters = self._may_hold_ours(source.inner_template, depth + 1)
        elif not (matters or member(source.json, "existing")):
            self._deployment.skipped[source.type[:200]] = None
        return sum(self._matters(child, depth) for child in source.children) > 0 or matters

    def _may_hold_ours(self, template: Any, depth: int) -> bool:
        """By its text alone."""
        if not isinstance(template, dict) or depth > MODULE_DEPTH_MAX:
            return True
        known = self._deployment._holding
        if id(template) not in known:
            known[id(template)] = sum(self._written_types(template, "", depth)) > 0
        return known[id(template)]

    def _written_types(self, holder: Any, parent: str, depth: int) -> Iterator[bool]:
        given = member(holder, "resources") or []
        if not isinstance(given, list | dict):
            yield True
            return
        for json in given.values() if isinstance(given, dict) else given:
            kind = member(json, "type") if isinstance(json, dict) else None
            if not isinstance(kind, str) or syntax.is_expression(kind):
                yield True
                continue
            kind = kind if "." in kind.partition("/")[0] or not parent else f"{parent}/{kind}"
            yield self._matters(_Source(json, short(kind), False, ""), depth)
            yield from self._written_types(json, kind, depth)

    def _copies_of(self, source: _Source, parent: Resource | None) -> list[Resource]:
        if (source, parent) not in self._copies:
            context = parent._context if parent else self._context
            make = partial(Resource, source.type.lower(), _source=source, _parent=parent)
            make = partial(make, _environment=self._environment)
            if (loop := member(source.json, "copy")) is None:
                copies = [make(where=source.where, _context=context)]
            else:
                with at(f"{source.where}.copy"):
                    name = short(str(member(expect(loop, dict), "name"))).lower()
                copies = [
                    make(
                        where=f"{source.where}[{n}]",
                        _context=replace(context, loops={**context.loops, "": n, name: n}),
                    )
                    for n in range(context.count(loop, source.where))
                ]
            self._budget.spend((8 + len(source.where) // 16) * len(copies))
            self._copies[source, parent] = copies
        return self._copies[source, parent]

    def _module(self, resource: Resource) -> "_Template":
        if resource not in self._modules:
            with at(resource.where):
                self._modules[resource] = self._open(resource)
        return self._modules[resource]

    def _open(self, resource: Resource) -> "_Template":
        if self._depth >= MODULE_DEPTH_MAX:
            raise LimitError(f"modules are nested more than {MODULE_DEPTH_MAX} deep.")
        template = resource._source.inner_template
        if template is None:
            raise mistake("this template is linked, and only Azure can fetch it.")
        if syntax.is_expression(template):
            template = resource.value("properties", "template")
        chosen = resource.value("properties", "expressionEvaluationOptions", "scope")
        usual = "inner" if member(self._json, "languageVersion") else "outer"
        is_inner = str(chosen or usual).lower() == "inner"

        def given(name: str) -> Any:
            entry = resource._part("properties", "parameters", name)
            return None if entry is None else parameters.value_in(entry)

        known: list[Environment] = []

        def environment() -> Environment:
            if not known:
                around = self._environment()
                group = resource.value("resourceGroup") or around.resource_group
                subscription = resource.value("subscriptionId") or around.subscription_id
                known.append(
                    replace(
                        around,
                        resource_group=short(group),
                        subscription_id=short(subscription),
                        group_tags=around.group_tags if group == around.resource_group else None,
                        name=resource.names[0],
                    )
                )
            return known[0]

        return _Template(
            self._deployment,
            expect(template, dict),
            given,
            environment,
            f"{resource.where}: ",
            self._depth + 1,
            None if is_inner else resource._context,
        )

    def _function(self, name: str) -> Callable[..., Any] | None:
        function = _FUNCTIONS.get(name)
        if function is None and name.startswith("list"):
            return partial(self._ask_azure, name)

        def call(*arguments: Any) -> Any:
            assert function is not None
            functions.check_count(function, len(arguments))
            for each in arguments:
                self._budget.touch(each)
            self._budget.spend(16)
            return function(self, *arguments)

        return call if function else None

    def _asked(self, name: str) -> Environment:
        self._deployment.asked.add(name)
        return self._environment()

    def _subscription(self) -> dict[str, Any]:
        here = self._asked("subscription")
        return {
            "id": f"/subscriptions/{here.subscription_id}",
            "subscriptionId": here.subscription_id,
            "tenantId": here.tenant_id,
        }

    def _resource_group(self) -> dict[str, Any]:
        here = self._asked("resourceGroup")
        return {
            "id": f"/subscriptions/{here.subscription_id}/resourceGroups/{here.resource_group}",
            "name": here.resource_group,
            "type": "Microsoft.Resources/resourceGroups",
            "location": here.location,
            "tags": _UNKNOWN if here.group_tags is None else here.group_tags,
        }

    def _tenant(self) -> dict[str, Any]:
        tenant = self._asked("tenant").tenant_id
        return {"id": f"/tenants/{tenant}", "tenantId": tenant}

    def _own_deployment(self) -> dict[str, Any]:
        here = self._asked("deployment")
        return {"name": here.name, "location": here.location, "properties": {}}

    def _new_guid(self) -> str:
        self._deployment._guids += 1
        return hashes.guid(self._asked("newGuid").now.isoformat(), str(self._deployment._guids))

    def _utc_now(self, pattern: Any = "yyyyMMddTHHmmssZ") -> str:
        now, text = self._asked("utcNow").now, _WHOLE_TIMES.get(expect(pattern, str), pattern)
        if len(text) == 1 or _OTHER_TIME_PARTS.search(_TIME_PART.sub("", text)):
            raise mistake(f"the format may be u, o, d, or made of {', '.join(_TIME_PARTS)}.")
        return _TIME_PART.sub(lambda found: now.strftime(_TIME_PARTS[found[0]]), text)

    def _resource_id(self, first: Any, *more: Any) -> str:
        scope, path = _split_id(first, *more)
        here = self._environment()
        subscription, group = [here.subscription_id, here.resource_group][: 2 - len(scope)] + scope
        return f"/subscriptions/{subscription}/resourceGroups/{group}{path}"

    def _subscription_resource_id(self, first: Any, *more: Any) -> str:
        scope, path = _split_id(first, *more)
        return f"/subscriptions/{scope[0] if scope else self._environment().subscription_id}{path}"

    def _tenant_resource_id(self, first: Any, *more: Any) -> str:
        return _split_id(first, *more)[1]

    def _extension_resource_id(self, base: Any, first: Any, *more: Any) -> str:
        return str(expect(base, str)) + _split_id(first, *more)[1]

    def _reference(self, target: Any, version: Any = None, full: Any = None) -> Any:
        resource = self._find(expect(target, str))
        if resource is not None and resource._source.is_module:
            return {"outputs": self._module(resource).outputs}
        resource_id = self._id_of(resource) if resource else target
        whole = self._look_up("reference", resource_id)
        if whole is None:
            if resource is None or not resource._is_deployed:
                resource = self._deployment._deploying(_path_in(resource_id))
            whole = self._as_stated(resource) if resource else self._assumed(resource_id)
        return whole if str(full).lower() == "full" else usable(whole["properties"])

    def _as_stated(self, resource: Resource) -> dict[str, Any]:
        whole = self._info(resource) | {"properties": resource._part("properties") or {}}
        whole["location"] = self._budget.attempt(partial(resource._part, "location"), "location")
        if resource.type == NAMESPACE:
            tier = resource._part("sku", "name") or "Standard"
            whole["sku"] = {"name": tier, "tier": tier, **expect(resource._part("sku") or {}, dict)}
        return whole

    def _assumed(self, resource_id: str) -> dict[str, Any]:
        """Azure's verified modules ask an existing namespace for its tier."""
        path = _path_in(resource_id)
        tier = self._environment().tier() if path.rpartition("/")[0] == NAMESPACE else None
        if tier is None:
            _UNKNOWN.fail()
        self._deployment._assumed.add(path)
        return {"id": resource_id, "sku": {"name": tier, "tier": tier}, "properties": _UNKNOWN}

    def _secure_outputs(self, target: Any, version: Any = None) -> dict[str, Any]:
        """How Bicep reads a module that has a secure output."""
        resource = self._find(expect(target, str))
        if resource is None or not resource._source.is_module:
            raise mistake("this is not a module of the template.")
        outputs = self._module(resource).outputs
        self._budget.touch(outputs)
        return {
            name: each if isinstance(each, Failed) else each["value"]
            for name, each in outputs.items()
        }

    def _references(self, symbol: Any, full: Any = None) -> list[Any]:
        if (source := self._sources.get(expect(symbol, str))) is None:
            raise mistake("there is no such loop of resources.")
        count = len(self._copies_of(source, None))
        self._budget.spend(8 * count)
        return [self._reference(f"{symbol}[{n}]", None, full) for n in range(count)]

    def _resource_info(self, symbol: Any) -> dict[str, Any]:
        if (resource := self._find(expect(symbol, str))) is None:
            raise mistake("this is not a Service Bus resource or a module of the template.")
        return self._info(resource)

    def _info(self, resource: Resource) -> dict[str, Any]:
        self._budget.touch(resource_id := self._id_of(resource))
        return {"id": resource_id, "name": resource.names[-1], "type": resource._source.type}

    def _look_up(self, function: str, resource_id: str) -> Any:
        return self._budget.whole(self._environment().look_up(function, resource_id))

    def _ask_azure(self, name: str, target: Any = None, *more: Any) -> Any:
        resource = self._find(expect(target, str))
        answer = self._look_up(name, self._id_of(resource) if resource else target)
        if answer is None:
            raise mistake("only Azure can answer this.")
        return answer

    def _id_of(self, resource: Resource) -> str:
        return self._resource_id(resource._source.type, *resource.names)

    def _find(self, target: str) -> Resource | None:
        """A module or a resource of ours: by symbolic name, by id, or by name."""
        symbol = _SYMBOL.fullmatch(target)
        has_symbols = isinstance(member(self._json, "resources"), dict)
        if has_symbols and symbol and (source := self._sources.get(symbol[1])):
            if not (source.is_ours or source.is_module):
                return None
            copies, index = self._copies_of(source, None), int(symbol[2] or 0)
            return copies[index] if index < len(copies) else None
        key = _path_in(target)
        is_foreign = key != target.lower() and not key.startswith((_MODULE, PROVIDER.lower()))
        return None if is_foreign else self._named.get(key)

    @cached_property
    def _named(self) -> dict[str, Resource]:
        named: dict[str, Resource] = {}
        self.__dict__["_named"] = named  # a name may itself hold a reference

        def add(source: _Source, parent: Resource | None) -> None:
            for resource in self._copies_of(source, parent):
                names = self._budget.attempt(partial(getattr, resource, "names"), "")
                self._budget.touch(source.children)
                if not isinstance(names, Failed):
                    for key in (resource._path, "/".join(names).lower(), names[-1].lower()):
                        if key not in named or not named[key]._is_deployed:
                            named[key] = resource
                for child in source.children:
                    if child.is_ours:
                        add(child, resource)

        for source in self._sources.values():
            if source.is_ours or source.is_module:
                self._budget.attempt(partial(add, source, None), "")
        return named


def _path_in(resource_id: str) -> str:
    """It tells resources apart, whatever their group."""
    return resource_id.lower().rpartition("/providers/")[2]


def _split_id(*parts: Any) -> tuple[list[str], str]:
    """What comes before the type, and the path from `/providers` on."""
    texts = [expect(each, str) for each in parts]
    position = next((n for n, each in enumerate(texts[:3]) if "/" in each), None)
    if position is None:
        raise mistake("it needs a resource's type, such as Microsoft.ServiceBus/namespaces.")
    provider, *kinds = texts[position].strip("/").split("/")
    names = "/".join(texts[position + 1 :]).split("/")
    if len(names) != len(kinds):
        raise mistake(f"this type needs {len(kinds)} names, not {len(names)}.")
    steps = (f"/{kind}/{name}" for kind, name in zip(kinds, names, strict=True))
    return texts[:position], f"/providers/{provider}{''.join(steps)}"


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "subscription": _Template._subscription,
    "resourcegroup": _Template._resource_group,
    "tenant": _Template._tenant,
    "deployment": _Template._own_deployment,
    "environment": lambda self: {"name": "AzureCloud"},
    "newguid": _Template._new_guid,
    "utcnow": _Template._utc_now,
    "resourceid": _Template._resource_id,
    "subscriptionresourceid": _Template._subscription_resource_id,
    "tenantresourceid": _Template._tenant_resource_id,
    "extensionresourceid": _Template._extension_resource_id,
    "reference": _Template._reference,
    "references": _Template._references,
    "listoutputswithsecurevalues": _Template._secure_outputs,
    "resourceinfo": _Template._resource_info,
}
