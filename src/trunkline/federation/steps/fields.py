"""Keeps or removes fields of a JSON body. `lines.price` reaches into each item of a list."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from trunkline.federation.errors import Rejected
from trunkline.federation.message import Message
from trunkline.federation.settings import OneOrMore
from trunkline.federation.steps import Step


def _check_path(path: str) -> str:
    if not all(path.split(".")):
        raise ValueError('must be a field such as "id" or "customer.name"')
    return path


FieldPath = Annotated[str, AfterValidator(_check_path)]
FieldPaths = Annotated[list[FieldPath], OneOrMore, Field(min_length=1)]


class Keep(Step):
    passes_again = True

    keep: FieldPaths

    async def apply(self, message: Message) -> Sequence[Message]:
        message.set_json(_kept(_structured(message), self.keep))
        return [message]


class Remove(Step):
    passes_again = True

    remove: FieldPaths

    async def apply(self, message: Message) -> Sequence[Message]:
        message.set_json(_without(_structured(message), self.remove))
        return [message]


def _structured(message: Message) -> Any:
    body = message.json()
    # Passing it on would leak the fields of JSON that was encoded twice, and so is a string.
    if not isinstance(body, dict | list):
        raise Rejected("InvalidJson", "The body is not a JSON object or array.")
    return body


def _beneath(name: str, paths: list[str]) -> list[str]:
    return [path[len(name) + 1 :] for path in paths if path.startswith(f"{name}.")]


def _kept(value: Any, paths: list[str]) -> Any:
    if isinstance(value, list):
        return [_kept(item, paths) for item in value if isinstance(item, dict | list)]
    kept = {}
    for name, item in value.items():
        if name in paths:
            kept[name] = item
        elif isinstance(item, dict | list) and (inner := _beneath(name, paths)):
            kept[name] = _kept(item, inner)
    return kept


def _without(value: Any, paths: list[str]) -> Any:
    if isinstance(value, list) and paths:
        return [_without(item, paths) for item in value]
    if isinstance(value, dict) and paths:
        return {k: _without(v, _beneath(k, paths)) for k, v in value.items() if k not in paths}
    return value
