"""Evaluating a template's JSON and expressions.

A *scope* is one template with its parameters and variables, each evaluated when it is first needed.
A *context* is a place in it: within which loops and lambdas.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from trunkline.servicebus.errors import BusError
from trunkline.templates import functions, parameters, syntax
from trunkline.templates.syntax import Access, Call, Node
from trunkline.templates.values import (
    COPIES_MAX,
    DEPTH_MAX,
    MISSING,
    Budget,
    Failed,
    LimitError,
    PlacedError,
    expect,
    member,
    placed,
    too_deep,
    usable,
)
from trunkline.topology.declarations import mistake

Lazy = Callable[[], Any]

# The functions by which a text decides something, and does not merely become part of another.
_TESTS = frozenset(
    {
        *("equals", "contains", "startswith", "endswith", "indexof", "lastindexof", "tryget"),
        *("less", "lessorequals", "greater", "greaterorequals"),
    }
)


@dataclass
class Run:
    """What all the scopes of one evaluation share."""

    budget: Budget = field(default_factory=Budget)
    parsed: dict[str, Node] = field(default_factory=dict)
    watched: str = ""  # a character
    has_tested_watched: bool = False


class Scope:
    def __init__(
        self,
        template: dict[str, Any],
        given: Callable[[str], Any],
        outside: Callable[[str], Callable[..., Any] | None],
        run: Run,
        where: str = "",
    ) -> None:
        """`given` has a parameter's value, or None. `outside` finds a function that needs more
        than this template: the deployment's."""
        self.template = template
        self.run = run
        self.outside = outside
        self.where = where  # empty, or ending in ": "
        self._given = given
        self._known: dict[tuple[str, str], Any] = {}

    def parameter(self, name: str) -> Any:
        declared = expect(member(self.template, "parameters") or {}, dict)
        if (definition := self.run.budget.member(declared, name)) is MISSING:
            raise mistake(f"the template has no parameter {name[:100]!r}.")
        return self._once("parameters", name, partial(self._parameter, name, definition))

    def variable(self, name: str) -> Any:
        declared = expect(member(self.template, "variables") or {}, dict)
        context, where = Context(self), f"{self.where}variables.{name[:100]}"
        if (found := self.run.budget.member(declared, name)) is not MISSING:
            return self._once("variables", name, partial(context.evaluate, found, where))
        for loop in expect(member(declared, "copy") or [], list):
            self.run.budget.spend(1)
            if str(member(expect(loop, dict), "name")).lower() == name.lower():
                return self._once("variables", name, partial(context.repeated, loop, where))
        raise mistake(f"the template has no variable {name[:100]!r}.")

    def own_function(self, name: str) -> dict[str, Any] | None:
        namespace, _, short = name.partition(".")
        for group in expect(member(self.template, "functions") or [], list):
            self.run.budget.spend(1)
            if str(member(expect(group, dict), "namespace")).lower() == namespace.lower():
                members = expect(member(group, "members") or {}, dict)
                if found := self.run.budget.member(members, short, None):
                    return dict(expect(found, dict))
        return None

    def _once(self, section: str, name: str, find: Lazy) -> Any:
        key = (section, name.lower())
        if key not in self._known:
            self._known[key] = Failed(mistake(f"{section}('{name}') depends on itself."))
            where = f"{self.where}{section}.{name[:100]}"
            self._known[key] = self.run.budget.attempt(find, where)
        return usable(self._known[key])

    def _parameter(self, name: str, definition: Any) -> Any:
        expect(definition, dict)
        value = usable(self._given(name))
        if value is None:
            default = member(definition, "defaultValue", MISSING)
            if default is not MISSING:
                value = Context(self).evaluate(default, f"{self.where}parameters.{name}")
            elif not parameters.is_nullable(definition, self.template):
                raise mistake("this parameter needs a value.")
        self.run.budget.touch(member(definition, "allowedValues"))
        self.run.budget.touch(value)
        parameters.check(value, definition, self.template)
        return value


@dataclass(frozen=True)
class Context:
    scope: Scope
    loops: Mapping[str, int] = field(default_factory=dict)  # "" names the resource's own
    bound: Mapping[str, Any] = field(default_factory=dict)  # by lambdas
    arguments: Mapping[str, Any] | None = None  # within a template's own function

    def evaluate(self, given: Any, where: str) -> Any:
        """Members of the result may be `Failed`."""
        budget = self.scope.run.budget
        budget.spend(1)
        if isinstance(given, str) and not syntax.is_expression(given):
            if (text := syntax.literal(given)) is not given:
                budget.touch(text)
            return text
        if not isinstance(given, str | list | dict):
            return given
        budget.depth += 1
        try:
            if budget.depth > DEPTH_MAX:
                raise too_deep()
            if isinstance(given, str):
                return self._value(self._parsed(given), where)
            if isinstance(given, list):
                return [self._member(each, f"{where}[{n}]") for n, each in enumerate(given)]
            return self._object(given, where)
        except BusError as error:
            raise placed(error, where) from None
        finally:
            budget.depth -= 1

    def count(self, loop: dict[str, Any], where: str) -> int:
        count = self.evaluate(member(loop, "count"), f"{where}.copy.count")
        if isinstance(count, str) and count.isdecimal() and len(count) < 10:
            count = int(count)
        if type(count) is not int or count < 0:
            raise placed(mistake("a loop's count is a whole number, 0 or more."), where)
        if count > COPIES_MAX:
            raise placed(LimitError(f"a loop has more than {COPIES_MAX} copies."), where)
        return count

    def repeated(self, loop: dict[str, Any], where: str) -> list[Any]:
        name, each = str(member(loop, "name")).lower(), member(loop, "input")
        return [
            replace(self, loops={**self.loops, name: n})._member(each, f"{where}[{n}]")
            for n in range(self.count(loop, where))
        ]

    def _object(self, given: dict[str, Any], where: str) -> dict[str, Any]:
        made, budget = {}, self.scope.run.budget
        for name, value in given.items():
            budget.touch(name)
            if name.lower() == "copy" and isinstance(value, list):
                for loop in value:
                    named = expect(member(expect(loop, dict), "name"), str)
                    place = f"{where}.{named[:100]}"
                    made[named] = budget.attempt(partial(self.repeated, loop, place), place)
            else:
                key = expect(self.evaluate(name, where), str)
                made[key] = self._member(value, f"{where}.{key[:100]}")
        return made

    def _member(self, given: Any, where: str) -> Any:
        return self.scope.run.budget.attempt(partial(self.evaluate, given, where), where)

    def _parsed(self, text: str) -> Node:
        run = self.scope.run
        if text not in run.parsed:
            run.budget.spend(len(text) // 2)
            run.parsed[text] = syntax.parse(text)
        return run.parsed[text]

    def _value(self, node: Node, where: str) -> Any:
        budget = self.scope.run.budget
        budget.spend(1)
        if isinstance(node, str | int):
            return node
        budget.depth += 1
        try:
            if budget.depth > DEPTH_MAX:
                raise too_deep()
            return (
                self._access(node, where) if isinstance(node, Access) else self._call(node, where)
            )
        finally:
            budget.depth -= 1

    def _access(self, node: Access, where: str) -> Any:
        container, key = self._value(node.container, where), self._value(node.key, where)
        value = functions.look_up(self.scope.run.budget, container, key)
        if value is not MISSING:
            return value
        if isinstance(container, list):
            raise mistake(f"an array of {len(container)} has no index {key}.")
        shown = f" {key[:100]!r}" if isinstance(node.key, str) else " of that name"
        raise mistake(f"there is no property{shown}, only {', '.join(list(container)[:20])}.")

    def _call(self, node: Call, where: str) -> Any:
        name, run = node.name.lower(), self.scope.run
        if name in ("if", "and", "or", "coalesce"):
            return self._lazily(name, node.arguments, where)
        function: Callable[..., Any] | None = None
        if own := "." in name and self.scope.own_function(name):
            function = partial(self._own_call, own, node.name)
        elif name in _OF_CONTEXT:
            function = partial(_checked, _OF_CONTEXT[name], self)
        elif name in functions.NAMES:
            function = partial(_pure, name, run.budget)
        elif (function := self.scope.outside(name)) is None:
            raise mistake(f"the function '{node.name}' is not known.")
        arguments: list[Any] = []
        for position, each in enumerate(node.arguments):
            if position >= functions.TAKING_LAMBDAS.get(name, len(node.arguments)):
                arguments.append(self._lambda(each, where))
            elif name in functions.TAKING_FAILED:
                arguments.append(run.budget.attempt(partial(self._value, each, where), where))
            else:
                arguments.append(self._value(each, where))
        if run.watched and name in _TESTS:
            texts = (each for each in arguments if isinstance(each, str))
            run.has_tested_watched |= any(run.watched in each for each in texts)
        try:
            return function(*arguments)
        except (PlacedError, LimitError):
            raise
        except BusError as error:
            raise placed(mistake(f"{node.name}(): {error.description}"), where) from None

    def _lazily(self, name: str, nodes: tuple[Node, ...], where: str) -> Any:
        if name == "if":
            if len(nodes) != 3:
                raise mistake(f"if(): it takes 3 arguments, not {len(nodes)}.")
            return self._value(nodes[1 if expect(self._value(nodes[0], where), bool) else 2], where)
        for node in nodes:
            value = self._value(node, where)
            if value is not None if name == "coalesce" else expect(value, bool) == (name == "or"):
                return value
        return None if name == "coalesce" else name == "and"

    def _lambda(self, node: Node, where: str) -> Callable[..., Any]:
        if not (isinstance(node, Call) and node.name.lower() == "lambda" and node.arguments):
            raise mistake("expected a lambda.")
        *names, body = node.arguments
        lowered = [expect(name, str).lower() for name in names]

        def apply(*values: Any) -> Any:
            self.scope.run.budget.spend(2 + len(self.bound))
            bound = {**self.bound, **dict(zip(lowered, values, strict=False))}
            return Context(self.scope, self.loops, bound, self.arguments)._value(body, where)

        return apply

    def _own_call(self, definition: dict[str, Any], name: str, *values: Any) -> Any:
        declared = expect(member(definition, "parameters") or [], list)
        if len(declared) != len(values):
            raise mistake(f"it takes {len(declared)} arguments, not {len(values)}.")
        names = [str(member(expect(each, dict), "name")).lower() for each in declared]
        body = member(expect(member(definition, "output"), dict), "value")
        context = Context(self.scope, arguments=dict(zip(names, values, strict=True)))
        return context.evaluate(body, f"{self.scope.where}functions.{name}")

    def _parameters(self, name: Any) -> Any:
        if self.arguments is None:
            return self.scope.parameter(expect(name, str))
        if expect(name, str).lower() not in self.arguments:
            raise mistake(f"the function has no parameter {name[:100]!r}.")
        return self.arguments[name.lower()]

    def _variables(self, name: Any) -> Any:
        return self.scope.variable(expect(name, str))

    def _lambda_variables(self, name: Any) -> Any:
        if expect(name, str).lower() not in self.bound:
            raise mistake(f"no lambda here has a variable {name[:100]!r}.")
        return usable(self.bound[name.lower()])

    def _copy_index(self, first: Any = 0, offset: Any = 0) -> int:
        name, offset = (first, offset) if isinstance(first, str) else ("", first)
        if name.lower() not in self.loops:
            raise mistake(f"this is not in a loop{f' named {name[:100]!r}' if name else ''}.")
        return self.loops[name.lower()] + int(expect(offset, int))


_OF_CONTEXT: dict[str, Callable[..., Any]] = {
    "parameters": Context._parameters,
    "variables": Context._variables,
    "lambdavariables": Context._lambda_variables,
    "copyindex": Context._copy_index,
}


def _checked(function: Callable[..., Any], context: Context, *arguments: Any) -> Any:
    functions.check_count(function, len(arguments))
    for each in arguments:
        context.scope.run.budget.touch(each)
    return function(context, *arguments)


def _pure(name: str, budget: Budget, *arguments: Any) -> Any:
    return functions.call(name, list(arguments), budget)
