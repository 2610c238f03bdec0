"""The values of a template's parameters: from a file, from the command line, and their checks."""

from collections.abc import Iterator
from typing import Any

from trunkline.templates.syntax import parse_json
from trunkline.templates.values import DEPTH_MAX, MISSING, Budget, Failed, expect, member
from trunkline.topology.declarations import blaming, mistake

_TYPES = {
    "string": str,
    "securestring": str,
    "int": int,
    "bool": bool,
    "object": dict,
    "secureobject": dict,
    "array": list,
}


def from_file(document: Any) -> dict[str, Any]:
    """A parameter file, or only what it has under `parameters`."""
    given = member(expect(document, dict), "parameters")
    is_whole = member(document, "contentVersion") or member(document, "$schema")
    if not isinstance(given, dict) or ("value" in given and not is_whole):
        given = document
    values = {}
    for name, entry in given.items():
        if name.lower() not in ("$schema", "contentversion"):
            with blaming(f"parameters.{name}"):
                values[name] = value_in(entry)
    return values


def value_in(entry: Any) -> Any:
    """Of `{"value": ...}`."""
    if member(expect(entry, dict), "reference") is not None:
        return Failed(mistake("its value is in Key Vault, which only Azure can read."))
    if (value := member(entry, "value", MISSING)) is MISSING and entry:
        return Failed(mistake("it has no `value`. To take the default, leave it out."))
    return None if value is MISSING else value


def from_text(template: Any, name: str, text: str) -> Any:
    """Text for a string, and JSON for any other type."""
    with blaming(f"parameters.{name}"):
        kind = _type_of(definition_of(template, name), template)
        if kind is str:
            return text
        return parse_json(text.strip().lower() if kind is bool else text)


def definition_of(template: Any, name: str) -> dict[str, Any]:
    declared = expect(member(expect(template, dict), "parameters") or {}, dict)
    if (definition := member(declared, name)) is None:
        known = ", ".join(list(declared)[:30]) or "none"
        raise mistake(f"the template has no such parameter. It has {known}.")
    checked: dict[str, Any] = expect(definition, dict)
    return checked


def is_nullable(definition: dict[str, Any], template: Any) -> bool:
    return any(member(each, "nullable") for each in _with_named_types(definition, template))


def output_type(definition: dict[str, Any], template: Any, budget: Budget) -> str:
    """In lower case. One with a secure member, at any depth, is a secure object."""
    kind = _type_name(definition, template) or "object"
    waiting, seen = [definition], set()
    while waiting and not kind.startswith("secure"):
        for each in _with_named_types(waiting.pop(), template):
            budget.spend(1 + len(each))
            if id(each) in seen:
                continue
            seen.add(id(each))
            if str(member(each, "type")).lower().startswith("secure"):
                return "secureobject"
            waiting += (part for part in _member_types(each) if isinstance(part, dict))
    return kind


def _member_types(definition: dict[str, Any]) -> Iterator[Any]:
    union = definition.get("discriminator")
    mapping = union.get("mapping") if isinstance(union, dict) else None
    for several in (definition.get("properties"), definition.get("prefixItems"), mapping):
        if isinstance(several, dict | list):
            yield from several.values() if isinstance(several, dict) else several
    yield from (definition.get("items"), definition.get("additionalProperties"))


def check(value: Any, definition: dict[str, Any], template: Any) -> None:
    """Its type and limits, but not those of its members."""
    if value is None:
        return
    if kind := _type_of(definition, template):
        expect(value, kind)
    for each in _with_named_types(definition, template):
        if (allowed := member(each, "allowedValues")) is not None:
            _check_allowed(value, expect(allowed, list))
        for least, most, size in (
            ("minValue", "maxValue", value if type(value) is int else None),
            ("minLength", "maxLength", len(value) if isinstance(value, str | list) else None),
        ):
            low, high = member(each, least), member(each, most)
            if size is not None and type(low) is int and size < low:
                raise mistake(f"its {least} is {low}.")
            if size is not None and type(high) is int and size > high:
                raise mistake(f"its {most} is {high}.")


def _check_allowed(value: Any, allowed: list[Any]) -> None:
    scalars = {_folded(each) for each in allowed}
    items = value if isinstance(value, list) else [value]
    if any(_folded(each) not in scalars for each in items if _folded(each) is not None):
        shown = ", ".join(str(each)[:50] for each in allowed[:30] if _folded(each) is not None)
        if shown:
            raise mistake(f"its allowed values are {shown}.")


def _folded(value: Any) -> str | None:
    return str(value).lower() if isinstance(value, str | int) else None


def _type_of(definition: dict[str, Any], template: Any) -> type | None:
    return _TYPES.get(_type_name(definition, template))


def _type_name(definition: dict[str, Any], template: Any) -> str:
    named = (member(each, "type") for each in _with_named_types(definition, template))
    return str(next(filter(None, named), ""))[:100].lower()


def _with_named_types(definition: dict[str, Any], template: Any) -> list[dict[str, Any]]:
    """The definition, and those to which its `$ref` leads."""
    chain = [definition]
    while isinstance(pointer := chain[-1].get("$ref"), str) and len(chain) < DEPTH_MAX:
        found = template
        for step in pointer.split("/", DEPTH_MAX)[1:]:
            name = step.replace("~1", "/").replace("~0", "~")
            found = found.get(name) if isinstance(found, dict) else None
        if not isinstance(found, dict):
            break
        chain.append(found)
    return chain
