"""What every table of the file shares: strict fields, durations, and paths beside the file."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
)

from trunkline.federation.errors import SetupError

_UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_PLAIN_WORDS = {"missing": "is required", "extra_forbidden": "is not a known field"}


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    @classmethod
    def read(cls, table: object, field: str, folder: Path) -> Self:
        """Raises SetupError, which names the field and never quotes a value."""
        try:
            return cls.model_validate(table, context=folder)
        except ValidationError as error:
            # A misspelt name is both unknown and missing, and the first is the better clue.
            first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
            where = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in first["loc"])
            problem = _PLAIN_WORDS.get(first["type"], first["msg"].removeprefix("Value error, "))
            raise SetupError((field + where).lstrip("."), problem) from None


def _milliseconds(text: object) -> int:
    found = re.fullmatch(r"(\d{1,9}) ?(ms|s|m|h|d)", str(text).strip().lower())
    if not found or not int(found[1]):
        raise ValueError('must be a duration such as "30s", "2m", "1h" or "7d"')
    return int(found[1]) * _UNIT_MS[found[2]]


def _existing_file(path: Path, info: ValidationInfo) -> Path:
    found = Path(info.context or ".") / path.expanduser()
    if not found.is_file():
        raise ValueError(f"there is no file {found}")
    return found


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


DurationMs = Annotated[int, BeforeValidator(_milliseconds)]
File = Annotated[Path, AfterValidator(_existing_file)]
OneOrMore = BeforeValidator(_as_list)
