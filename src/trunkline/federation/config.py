"""Reads a federation file, and refuses a bad one with the task and field named."""

import asyncio
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationInfo, field_validator

from trunkline.federation import connectors
from trunkline.federation.closing import close_quietly
from trunkline.federation.credentials import Credential
from trunkline.federation.errors import SetupError
from trunkline.federation.loops import refuse_loops
from trunkline.federation.patterns import PATTERNS
from trunkline.federation.patterns.task import Scope, Task
from trunkline.federation.plugins import find_plugin
from trunkline.federation.secrets import Secrets
from trunkline.federation.settings import Settings
from trunkline.servicebus.spelling import fold

FILE_BYTES_MAX = 4 * 1024 * 1024
# These names become part of the names of subscriptions and queues.
_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_-]{0,98}[A-Za-z0-9])?")


class _KeyVault(Settings):
    credential: Credential | None = None


class _File(Settings):
    endpoints: dict[str, dict[str, Any]] = Field(min_length=1)
    tasks: dict[str, dict[str, Any]] = Field(default_factory=dict)
    key_vault: _KeyVault = _KeyVault()

    @field_validator("endpoints", "tasks", mode="before")
    @classmethod
    def _check_named(cls, section: object, info: ValidationInfo) -> object:
        name = info.field_name
        if isinstance(section, list):
            raise ValueError(f"each has a name: write [{name}.NAME], not [[{name}]]")
        for key, table in section.items() if isinstance(section, dict) else ():
            if not isinstance(table, dict):
                example = '{ connection_string = "..." }' if name == "endpoints" else "{ ... }"
                raise ValueError(f"{key} is no table: write [{name}.NAME], or NAME = {example}")
        return section


@dataclass(frozen=True)
class Federation:
    endpoints: dict[str, connectors.Connector]
    tasks: list[Task]
    secrets: Secrets

    async def aclose(self) -> None:
        steps = [step for task in self.tasks for step in task.steps]
        endpoints = self.endpoints.values()
        await asyncio.gather(*map(close_quietly, steps), *map(close_quietly, endpoints))


def load(path: Path, needs_tasks: bool = True) -> Federation:
    """Raises SetupError. It reaches nothing over the network but Key Vault."""
    folder = path.absolute().parent
    file = _File.read(_parse(path), "", folder)
    if needs_tasks and not file.tasks:
        raise SetupError("tasks", "is required: write [tasks.NAME]")
    _check_names("endpoints", file.endpoints)
    _check_names("tasks", file.tasks)
    secrets = Secrets(folder, file.key_vault.credential)
    endpoints = {}
    for name, table in file.endpoints.items():
        field = f"endpoints.{name}"
        kind = find_plugin(table, field, connectors.CONNECTORS, connectors.ENTRY_POINT_GROUP)
        endpoints[name] = secrets.read(kind, table, field)
    scope = Scope(endpoints, secrets, folder)
    tasks = [_task(name, table, scope) for name, table in file.tasks.items()]
    refuse_loops(tasks)
    return Federation(endpoints, tasks, secrets)


def _parse(path: Path) -> dict[str, Any]:
    if path.stat().st_size > FILE_BYTES_MAX:
        raise SetupError(path.name, f"is larger than {FILE_BYTES_MAX // 2**20} MiB")
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeError:
        raise SetupError(path.name, "must be saved as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SetupError(path.name, f"is not valid TOML: {error}") from None


def _check_names(section: str, tables: dict[str, Any]) -> None:
    seen: dict[str, str] = {}
    for name in tables:
        if not _NAME.fullmatch(name):
            raise SetupError(f"{section}.{name}", "a name is letters and digits, joined by - or _")
        if seen.setdefault(name.lower(), name) != name:
            raise SetupError(f"{section}.{name}", f"differs from {seen[name.lower()]} only in case")


def _task(name: str, table: dict[str, Any], scope: Scope) -> Task:
    field = f"tasks.{name}.pattern"
    keys = {fold(key): key for key in table}
    if "pattern" not in keys and "between" in keys:
        raise SetupError(field, f"is required with `between`: one of {', '.join([*PATTERNS][1:])}")
    key = keys.get("pattern", "pattern")
    written = fold(str(table.get(key, "move")).strip())
    if (pattern := next((each for each in PATTERNS if fold(each) == written), None)) is None:
        raise SetupError(field, f"must be one of {', '.join(PATTERNS)}")
    if pattern != "move" and "from" in keys:
        raise SetupError(f"tasks.{name}.from", f"goes with a move: {pattern} takes `between`")
    return PATTERNS[pattern](name, table | {key: pattern}, scope)
