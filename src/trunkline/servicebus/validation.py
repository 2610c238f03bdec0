"""What a server's file, a federation file and the command options share in using pydantic.

Names are matched in any spelling, and its errors become plain words. Importing this is slow, so a
server that starts without a file does not.
"""

import difflib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from pydantic import BeforeValidator, ValidationError

from trunkline.servicebus.spelling import fold

Location = Sequence[str | int]

_PLAIN_WORDS = {
    "missing": "is required",
    "dict_type": "must be a table",
    "model_type": "must be a table",
    "list_type": "must be a list, in [ ]",
    "string_type": "must be text, in quotes",
    "too_short": "needs at least {min_length}",
    "too_long": "takes at most {max_length}",
}
_REMOVED = {fold("completion_feed"): "Standbys no longer need it: delete the line."}


class _UnknownFieldError(ValueError):
    def __init__(self, name: str, known: Mapping[str, str]) -> None:
        self.name, self.known = name, known

    def text(self, spell: Callable[[str], str]) -> str:
        text = f"unknown field {self.name!r}."
        if step := _REMOVED.get(fold(self.name)):
            return f"{text} {step}"
        for close in difflib.get_close_matches(fold(self.name), self.known, n=1):
            return f"{text} Did you mean {spell(self.known[close])}?"
        return f"{text} The fields here are {', '.join(map(spell, self.known.values()))}"


def match_fields(given: object, names: Collection[str]) -> dict[str, Any]:
    """The table with its keys spelt as in `names`. For a validator, as it raises ValueError."""
    if not isinstance(given, dict):
        raise ValueError(_PLAIN_WORDS["dict_type"])
    known = {fold(name): name for name in names}
    matched: dict[str, Any] = {}
    for written, value in given.items():
        name = known.get(fold(written))
        if name is None:
            raise _UnknownFieldError(written, known)
        if name in matched:
            raise ValueError(f"{written!r} is given twice")
        matched[name] = value
    return matched


def problems(
    failure: ValidationError, spell: Callable[[str], str] = str
) -> list[tuple[Location, str]]:
    """Where each mistake is, and what. Adds no value to the text, as one may be a secret."""
    found: list[tuple[Location, str]] = []
    for error in failure.errors():
        location, facts = error["loc"], error.get("ctx", {})
        cause = facts.get("error")
        if isinstance(cause, _UnknownFieldError):
            text = cause.text(spell)
        elif error["type"] == "unexpected_keyword_argument":  # of a dataclass
            location, text = location[:-1], f"unknown field {location[-1]!r}"
        elif words := _PLAIN_WORDS.get(error["type"]):
            text = words.format(**facts)
        else:
            text = str(cause or error["msg"])
        found.append((location, text))
    return found


def dotted(location: Location, spell: Callable[[str], str] = str) -> str:
    """`.steps[0].keep`"""
    steps = (f"[{step}]" if isinstance(step, int) else f".{spell(step)}" for step in location)
    return "".join(steps)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


NotBoolean = BeforeValidator(_not_boolean)  # pydantic would take true for 1
