"""The columns of the table of entity settings. Its rows are in `entities.EntityDescription`."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from trunkline.servicebus.spelling import duration_text, duration_words

NEVER_MS = 922_337_203_685_477  # .NET's TimeSpan.MaxValue


class Type(StrEnum):
    """Each format has one way to read and write each of these."""

    FLAG = "flag"
    NUMBER = "number"
    DURATION = "duration"  # in milliseconds
    DURATION_OR_NEVER = "duration or never"  # None is never
    TEXT = "text"
    TARGET = "target"  # another entity, as the user gave it: a name or a URL
    STATUS = "status"
    KEYS = "keys"  # secrets, which only Atom carries


class Section(StrEnum):
    """The parts of the console's form, in order."""

    FIXED = "Fixed at creation"
    DELIVERY = "Delivery"
    EXPIRY = "Expiry"
    FORWARDING = "Forwarding"
    LIMITS = "Limits and notes"


class Range(NamedTuple):
    """Of a number, a duration, or the length of a text."""

    least: int
    most: int
    also: int | None = None

    def allows(self, value: int | str) -> bool:
        size = len(value) if isinstance(value, str) else value
        return self.least <= size <= self.most or size == self.also


@dataclass(frozen=True)
class Setting:
    field: str  # its name in EntityDescription, the stored catalogue and the operations API
    default: Any
    element: str  # Azure's name, in Atom and the emulator's Config.json
    kinds: tuple[str, ...]
    type: Type
    help: str
    range: Range | None = None
    fixed: bool = False  # at creation
    own: bool = False  # Trunkline's, so Azure and its SDKs do not know it
    form: tuple[Section, str] | None = None  # with its label. None: not in the API or the console
    empty: str | None = None  # what the form shows in an empty field

    @property
    def name(self) -> str:
        """Azure's name as TOML and the command line write it: `lock_duration`."""
        return re.sub(r"\B(?=[A-Z])", "_", self.element).lower()

    @property
    def is_duration(self) -> bool:
        return self.type in (Type.DURATION, Type.DURATION_OR_NEVER)

    @property
    def range_text(self) -> str:
        if self.range is None:
            return ""
        least, most, also = self.range
        if self.type is Type.TEXT:
            return f"at most {most} characters"
        if self.is_duration:
            longest = "never" if most == NEVER_MS else duration_words(most)
            return f"{duration_words(least)} to {longest}"
        return f"{least} to {most}" if also is None else f"{also}, or {least} to {most}"

    @property
    def range_problem(self) -> str:
        """What follows its name or label when a value is outside the range."""
        if self.range is not None and self.range.also is not None:
            return f"must be {self.range_text}."
        return f"{'may have' if self.type is Type.TEXT else 'must be from'} {self.range_text}."

    def spell(self, value: Any) -> Any:
        """A value as a file or an option gives it. None is a setting that is left out."""
        if value is None:
            return "never" if self.type is Type.DURATION_OR_NEVER else None
        return duration_text(value) if self.is_duration else value
