"""Takes the sensitive fields out of a JSON body, and puts them back."""

import secrets
from collections.abc import Iterable, Iterator
from typing import Any

from trunkline.claims.errors import ClaimError, Reason
from trunkline.servicebus import exact_json

_Path = list[str | int]


class ChosenFields:
    """Names are dotted paths from the top, such as `customer.card`. Arrays are looked through.

    Case is ignored: taking out a field too many is harmless, and one too few is a leak.
    """

    def __init__(self, names: str | Iterable[str]) -> None:
        self._names = {name.casefold() for name in ([names] if isinstance(names, str) else names)}
        for name in self._names:
            if "" in name.split(".") or name.startswith(("$.", "/")) or set(name) & set("*[]"):
                raise ValueError(f"{name!r} is not a field's dotted path, such as customer.card")

    def __bool__(self) -> bool:
        return bool(self._names)

    def take(self, body: bytes) -> tuple[Any, bytes] | None:
        """The document with null in each such field, and the payload. None if it has none."""
        try:
            document = exact_json.loads(body, verbatim=True)
            taken = list(self._take(document, "", []))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"fields can be checked in only from JSON: {error}") from None
        # Without a salt, the claim's hash would let anyone test guesses at a card number.
        payload = {"salt": secrets.token_hex(16), "fields": taken}
        return (document, exact_json.encode(payload)) if taken else None

    def _take(self, node: Any, prefix: str, path: _Path) -> Iterator[dict[str, Any]]:
        if isinstance(node, list):
            for index, item in enumerate(node):
                yield from self._take(item, prefix, [*path, index])
        elif isinstance(node, dict):
            for name, value in node.items():
                dotted = prefix + name.casefold()
                if dotted in self._names:
                    node[name] = None
                    yield {"path": [*path, name], "value": value}
                elif any(each.startswith(dotted + ".") for each in self._names):
                    yield from self._take(value, dotted + ".", [*path, name])


def restore(rest: dict[str, Any], payload: bytes) -> bytes:
    try:
        document = exact_json.loads(exact_json.encode(rest), verbatim=True)
        for field in exact_json.loads(payload, verbatim=True)["fields"]:
            node = document
            *parents, name = field["path"]
            for step in parents:
                node = node[step]
            node[name] = field["value"]
        return exact_json.encode(document)
    except (ValueError, LookupError, TypeError):
        raise ClaimError(Reason.ALTERED, "the stored fields do not fit the message") from None
