"""The functions of templates that need nothing but their arguments.

`call` pays for the arguments and the result. A function whose result can be much larger than its
arguments checks its length first.
"""

import base64
import inspect
import json
import operator
import re
from collections.abc import Callable
from functools import cache, cmp_to_key, partial
from typing import Any
from urllib.parse import quote, unquote, urljoin

from trunkline.templates import hashes
from trunkline.templates.syntax import parse_json
from trunkline.templates.values import (
    MISSING,
    RANGE_MAX,
    Budget,
    LimitError,
    check_length,
    expect,
    usable,
)
from trunkline.topology.declarations import mistake

Lambda = Callable[..., Any]

_FORMAT_ITEM = re.compile(r"\{\{|\}\}|\{(\d{1,3}) *(?:, *(-?\d{1,4}) *)?(?::([^{}]{0,20}))?\}|[{}]")
_NUMBER_FORMAT = re.compile(r"([DXN])(\d{0,2})|(0+)", re.IGNORECASE)


def call(name: str, arguments: list[Any], budget: Budget) -> Any:
    """`name` is in NAMES."""
    function = _PEEKING.get(name) or _SHALLOW.get(name) or _DEEP[name]
    check_count(function, len(arguments))
    if name in _PEEKING:
        return usable(function(budget, *arguments))
    for argument in arguments:
        (budget.whole if name in _DEEP else budget.touch)(argument)
    try:
        result = usable(function(*arguments))
    except (ValueError, ArithmeticError):  # whose text may quote a secure parameter
        raise mistake("it cannot work with these values.") from None
    if type(result) is int and not -(2**63) <= result < 2**63:
        raise mistake("the result does not fit 64 bits.")
    budget.touch(result)
    return result


def check_count(function: Callable[..., Any], count: int) -> None:
    least, most = _counts(function)
    if count < least or (most is not None and count > most):
        wanted = f"{least} or more" if most is None else f"{least} to {most}"
        raise mistake(f"it takes {least if least == most else wanted} arguments, not {count}.")


@cache
def _counts(function: Callable[..., Any]) -> tuple[int, int | None]:
    """Parameters named `self` and `budget` are not the template's."""
    given = inspect.signature(function).parameters.values()
    own = [each for each in given if each.name not in ("self", "budget")]
    plain = [each for each in own if each.kind is not each.VAR_POSITIONAL]
    least = sum(each.default is each.empty for each in plain)
    return least, len(plain) if len(plain) == len(own) else None


def look_up(budget: Budget, container: Any, key: Any) -> Any:
    """MISSING if it has no such member."""
    if isinstance(expect(container, dict, list), dict):
        return budget.member(container, expect(key, str))
    return usable(container[key]) if 0 <= expect(key, int) < len(container) else MISSING


def _try_get(budget: Budget, container: Any, key: Any, *more: Any) -> Any:
    if not isinstance(container, dict | list):
        return None
    if (value := look_up(budget, container, key)) is MISSING or value is None:
        return None
    for step in more:
        if (value := look_up(budget, value, step)) is MISSING:
            raise mistake("there is no such property or index.")
    return value


def _from_end(budget: Budget, items: Any, index: Any) -> Any:
    if not 0 < expect(index, int) <= len(expect(items, list)):
        raise mistake("the index is outside the array.")
    return items[-index]


def _try_from_end(budget: Budget, items: Any, index: Any, *more: Any) -> Any:
    if not isinstance(items, list):
        return None
    return _try_get(budget, items, len(items) - expect(index, int), *more)


def _end(index: int, budget: Budget, value: Any) -> Any:
    if not expect(value, str, list):
        return "" if isinstance(value, str) else None
    return value[index]


def _contains(budget: Budget, container: Any, item: Any) -> bool:
    if isinstance(expect(container, str, list, dict), dict):
        budget.touch(container)
        return _text(expect(item, str, int)).lower() in map(str.lower, container)
    budget.whole(container)
    if isinstance(container, str):
        return _text(expect(item, str, int)) in container
    return _identity(budget.whole(item)) in map(_identity, container)


def _identity(value: Any) -> str:
    """Equal for equal values. Python's own equality takes 1 for true."""
    return json.dumps(value, sort_keys=True)


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return "" if value is None else str(value)


def _concat(first: Any, *more: Any) -> Any:
    if isinstance(first, list):
        return [item for items in (first, *more) for item in expect(items, list)]
    scalars = (expect(each, str, int, float, bool, type(None)) for each in (first, *more))
    return "".join(map(_text, scalars))


def _format(pattern: Any, *values: Any) -> str:
    """.NET's composite formats, with the specifiers for whole numbers."""
    texts, length = [_text(value) for value in values], 0

    def item(found: re.Match[str]) -> str:
        nonlocal length
        if found[0] in ("{{", "}}"):
            return found[0][0]
        if found[1] is None or int(found[1]) >= len(values):
            raise mistake("the format has a stray brace, or an index without a value.")
        index, width = int(found[1]), int(found[2] or 0)
        text = texts[index]
        if found[3] and type(values[index]) in (int, float):
            text = _number(expect(values[index], int), found[3])
        text = text.rjust(width).ljust(-width)
        check_length(length := length + len(text))
        return text

    return _FORMAT_ITEM.sub(item, expect(pattern, str))


def _number(number: int, specifier: str) -> str:
    found = _NUMBER_FORMAT.fullmatch(specifier)
    if found is None:
        raise mistake(f"the format {specifier!r} is not supported. D, N, X and 000 are.")
    letter, digits = found[1] or "D", len(found[3]) if found[3] else int(found[2] or 0)
    if letter in "Nn":
        decimals = digits if found[2] else 2
        return f"{number:,}" + ("." + "0" * decimals) * bool(decimals)
    if letter in "Xx":
        return format(number % 2**64, f"0{digits}{letter}")
    return "-" * (number < 0) + str(abs(number)).zfill(digits)


def _replace(text: Any, old: Any, new: Any) -> str:
    if not expect(old, str):
        raise mistake("the text to replace is empty.")
    check_length(expect(text, str).count(old) * len(expect(new, str)))
    return str(text.replace(old, new))


def _join(items: Any, separator: Any) -> str:
    check_length(len(expect(items, list)) * len(expect(separator, str)))
    return str(separator.join(map(_text, items)))


def _split(budget: Budget, text: Any, separators: Any) -> list[str]:
    given = separators if isinstance(separators, list) else [separators]
    marks = [each for each in budget.whole(given) if expect(each, str)]
    budget.spend(len(expect(text, str)) * len(marks) // 16 + sum(map(len, marks)))
    parts = re.split("|".join(map(re.escape, marks)), text) if marks else [text]
    budget.touch(parts)
    return parts


def _pad_left(value: Any, length: Any, filler: Any = " ") -> str:
    check_length(expect(length, int))
    if len(expect(filler, str)) != 1:
        raise mistake("the padding is one character.")
    return _text(expect(value, str, int)).rjust(length, filler)


def _substring(text: Any, start: Any = 0, length: Any = None) -> str:
    size = len(expect(text, str))
    end = size if length is None else expect(start, int) + expect(length, int)
    if not 0 <= expect(start, int) <= end <= size:
        raise mistake("the part is outside the string.")
    return str(text[start:end])


def _index_of(last: bool, container: Any, item: Any) -> int:
    if isinstance(expect(container, str, list), str):
        text = container.lower()
        return int((text.rfind if last else text.find)(expect(item, str).lower()))
    wanted = _identity(item)
    found = [index for index, each in enumerate(container) if _identity(each) == wanted]
    return found[-last] if found else -1


def _order(compare: Callable[[Any, Any], bool], one: Any, other: Any) -> bool:
    if isinstance(expect(one, int, str), int):
        return compare(one, expect(other, int))
    return compare(_collated(one), _collated(expect(other, str)))


def _collated(text: str) -> tuple[str, str]:
    """a, A, b, B, as .NET's invariant culture has them."""
    return text.lower(), text.swapcase()


def _divide(dividend: Any, divisor: Any) -> int:
    """Towards zero."""
    quotient: int = abs(expect(dividend, int)) // abs(expect(divisor, int))
    return quotient if (dividend < 0) == (divisor < 0) else -quotient


def _extreme(choose: Callable[[Any], Any], first: Any, *more: Any) -> Any:
    numbers = first if isinstance(first, list) and not more else (first, *more)
    return choose([expect(each, int) for each in numbers])


def _bool(value: Any) -> bool:
    if isinstance(expect(value, bool, int, str), str):
        return bool(("false", "true").index(value.strip().lower()))
    return bool(value)


def _range(start: Any, count: Any) -> list[int]:
    if expect(count, int) > RANGE_MAX:
        raise LimitError(f"a range has more than {RANGE_MAX:,} numbers.")
    if count < 0:
        raise mistake("the count is negative.")
    return list(range(expect(start, int), start + count))


def _create_object(*parts: Any) -> dict[str, Any]:
    if len(parts) % 2:
        raise mistake("it takes names and values in pairs.")
    return {expect(name, str): value for name, value in zip(parts[::2], parts[1::2], strict=True)}


def _union(budget: Budget, first: Any, *more: Any) -> Any:
    given = [each for each in (first, *more) if each is not None]
    if given and isinstance(given[0], dict):
        return _merged(budget, given, deep=True)
    items = [item for each in given for item in budget.whole(expect(each, list))]
    return list({_identity(item): item for item in items}.values())


def _merged(budget: Budget, objects: list[Any], deep: bool) -> dict[str, Any]:
    """A name takes its last spelling. In a deep merge, null replaces nothing."""
    merged: dict[str, tuple[str, Any]] = {}
    for each in objects:
        budget.spend(1 + len(expect(each, dict)))
        for name, value in each.items():
            if deep and value is None and name.lower() in merged:
                continue
            _, former = (merged.pop if deep else merged.get)(name.lower(), (name, None))
            if deep and isinstance(former, dict) and isinstance(value, dict):
                value = _merged(budget, [former, value], deep)
            merged[name.lower()] = name, value
    return dict(merged.values())


def _intersection(first: Any, *more: Any) -> Any:
    if isinstance(expect(first, dict, list), dict):
        pairs = {_identity([name.lower(), value]): (name, value) for name, value in first.items()}
        for each in more:
            other = {_identity([name.lower(), value]) for name, value in expect(each, dict).items()}
            pairs = {key: pair for key, pair in pairs.items() if key in other}
        return dict(pairs.values())
    items = {_identity(item): item for item in first}
    for each in more:
        other = set(map(_identity, expect(each, list)))
        items = {key: item for key, item in items.items() if key in other}
    return list(items.values())


def _items(value: Any) -> list[dict[str, Any]]:
    return [{"key": name, "value": value[name]} for name in _keys(value)]


def _keys(value: Any) -> list[str]:
    return sorted(expect(value, dict), key=str.upper)


def _flatten(budget: Budget, arrays: Any) -> list[Any]:
    budget.spend(sum(1 + len(expect(each, list)) for each in expect(arrays, list)))
    return [item for each in arrays for item in each]


def _texts(function: Callable[..., str], first: Any, *more: Any) -> str:
    return function(*(expect(each, str) for each in (first, *more)))


def _unique_string(budget: Budget, first: Any, *more: Any) -> str:
    budget.spend(sum(len(expect(each, str)) for each in (first, *more)) // 4)
    return hashes.unique_string(
        *(each.encode(errors="replace").decode() for each in (first, *more))
    )


def _from_base64(text: Any) -> str:
    return base64.b64decode(expect(text, str), validate=True).decode()


def _json(budget: Budget, text: Any) -> Any:
    budget.spend(len(expect(text, str)) // 4)
    return parse_json(text)


def _fail(message: Any) -> None:
    raise mistake(expect(message, str)[:500])


def _lambda(value: Any) -> Lambda:
    if not callable(value):
        raise mistake("expected a lambda.")
    function: Lambda = value
    return function


def _map(items: Any, function: Any) -> list[Any]:
    return [_lambda(function)(each, index) for index, each in enumerate(expect(items, list))]


def _filter(items: Any, test: Any) -> list[Any]:
    return [each for each, kept in zip(items, _map(items, test), strict=True) if expect(kept, bool)]


def _reduce(items: Any, result: Any, function: Any) -> Any:
    for index, each in enumerate(expect(items, list)):
        result = _lambda(function)(result, each, index)
    return result


def _sort(items: Any, is_before: Any) -> list[Any]:
    def compare(one: Any, other: Any) -> int:
        return -1 if expect(_lambda(is_before)(one, other), bool) else 1

    return sorted(expect(items, list), key=cmp_to_key(compare))


def _to_object(items: Any, name_of: Any, value_of: Any = None) -> dict[str, Any]:
    names = [expect(name, str) for name in _map(items, name_of)]
    if len(set(map(str.lower, names))) < len(names):
        raise mistake("two items have the same key.")
    return dict(zip(names, items if value_of is None else _map(items, value_of), strict=True))


def _group_by(items: Any, name_of: Any) -> dict[str, Any]:
    groups: dict[str, tuple[str, list[Any]]] = {}
    for name, each in zip(_map(items, name_of), items, strict=True):
        groups.setdefault(expect(name, str).lower(), (name, []))[1].append(each)
    return dict(groups.values())


# These look at a small part of their arguments, or pay for themselves.
_PEEKING: dict[str, Callable[..., Any]] = {
    "true": lambda budget: True,
    "false": lambda budget: False,
    "null": lambda budget: None,
    "length": lambda budget, value: 0 if value is None else len(expect(value, str, list, dict)),
    "empty": lambda budget, value: not expect(value, str, list, dict, type(None)),
    "array": lambda budget, value: value if isinstance(value, list) else [value],
    "first": partial(_end, 0),
    "last": partial(_end, -1),
    "tryget": _try_get,
    "indexfromend": _from_end,
    "tryindexfromend": _try_from_end,
    "contains": _contains,
    "split": _split,
    "union": _union,
    "shallowmerge": lambda budget, objects: _merged(budget, expect(objects, list), deep=False),
    "flatten": _flatten,
    "json": _json,
    "base64tojson": lambda budget, text: _json(budget, call("base64tostring", [text], budget)),
    "uniquestring": _unique_string,
    # Their arguments may have failed: see `Failed`.
    "createarray": lambda budget, *items: list(items),
    "createobject": lambda budget, *parts: _create_object(*parts),
}
# These go over their arguments, but not into the members.
_SHALLOW: dict[str, Callable[..., Any]] = {
    "not": lambda value: not expect(value, bool),
    "bool": _bool,
    "less": partial(_order, operator.lt),
    "lessorequals": partial(_order, operator.le),
    "greater": partial(_order, operator.gt),
    "greaterorequals": partial(_order, operator.ge),
    "add": lambda one, other: expect(one, int) + expect(other, int),
    "sub": lambda one, other: expect(one, int) - expect(other, int),
    "mul": lambda one, other: expect(one, int) * expect(other, int),
    "div": _divide,
    "mod": lambda one, other: one - _divide(one, other) * other,
    "min": partial(_extreme, min),
    "max": partial(_extreme, max),
    "int": lambda value: int(expect(value, int, str)),
    "float": lambda value: float(expect(value, int, float, str)),
    "range": _range,
    "concat": _concat,
    "take": lambda value, count: expect(value, str, list)[: max(expect(count, int), 0)],
    "skip": lambda value, count: expect(value, str, list)[max(expect(count, int), 0) :],
    "items": _items,
    "objectkeys": _keys,
    "tolower": lambda text: expect(text, str).lower(),
    "toupper": lambda text: expect(text, str).upper(),
    "trim": lambda text: expect(text, str).strip(),
    "startswith": lambda text, start: expect(text, str).lower().startswith(_lower(start)),
    "endswith": lambda text, end: expect(text, str).lower().endswith(_lower(end)),
    "replace": _replace,
    "padleft": _pad_left,
    "substring": _substring,
    "guid": partial(_texts, hashes.guid),
    "base64": lambda text: base64.b64encode(expect(text, str).encode()).decode(),
    "base64tostring": _from_base64,
    "uri": lambda base, relative: urljoin(expect(base, str), expect(relative, str)),
    "uricomponent": lambda text: quote(expect(text, str), safe=""),
    "uricomponenttostring": lambda text: unquote(expect(text, str)),
    "fail": _fail,
    "map": _map,
    "filter": _filter,
    "reduce": _reduce,
    "sort": _sort,
    "toobject": _to_object,
    "groupby": _group_by,
    "mapvalues": lambda value, function: {
        name: _lambda(function)(each) for name, each in expect(value, dict).items()
    },
}
_DEEP: dict[str, Callable[..., Any]] = {
    "equals": lambda one, other: _identity(one) == _identity(other),
    "string": _text,
    "format": _format,
    "join": _join,
    "indexof": partial(_index_of, False),
    "lastindexof": partial(_index_of, True),
    "intersection": _intersection,
}
NAMES = frozenset([*_PEEKING, *_SHALLOW, *_DEEP])
TAKING_FAILED = frozenset({"createarray", "createobject"})
# The position of each function's first lambda.
TAKING_LAMBDAS = dict.fromkeys(("map", "filter", "sort", "toobject", "groupby", "mapvalues"), 1) | {
    "reduce": 2
}


def _lower(text: Any) -> str:
    return str(expect(text, str).lower())
