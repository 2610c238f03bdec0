"""A configuration file, once read: the server's settings and the entities that it declares."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trunkline.model.admin.administration import Administration
from trunkline.model.admin.applying import declare
from trunkline.model.admin.draft import Draft
from trunkline.model.audit.records import Actor
from trunkline.server.config.settings import Settings
from trunkline.server.errors import UserError
from trunkline.servicebus.entities import new_description, settings_of
from trunkline.servicebus.errors import BusError
from trunkline.topology.declarations import Declaration, Manifest

_PATHS_LOGGED = 20
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Config:
    path: Path
    manifest: Manifest
    settings: Settings = field(default_factory=Settings)
    digest: str = ""  # of all that it says about the namespace
    modified_ms: int = 0

    @property
    def declarations(self) -> tuple[Declaration, ...]:
        return self.manifest.declarations

    @property
    def namespace_name(self) -> str | None:
        return self.manifest.name

    @property
    def premium(self) -> bool:
        return bool(self.manifest.premium)

    def configured(self) -> dict[str, dict[str, Any]]:
        """By lower-case path: the `settings` that each start puts back, and whether the `rules`."""
        return {
            each.path.lower(): {"settings": self._settings(each), "rules": each.rules is not None}
            for each in self.declarations
        }

    def _settings(self, declaration: Declaration) -> dict[str, Any]:
        if (stated := declaration.stated) is None:
            return {}
        description = new_description(declaration.kind, dict(stated), self.premium)
        return {
            each.field: getattr(description, each.field)
            for each in settings_of(declaration.kind)
            if not each.fixed and (each.field in stated or each.field not in declaration.kept)
        }

    async def apply(self, administration: Administration) -> None:
        """Create or update what is declared, all or nothing. Nothing is ever deleted."""
        administration.premium |= self.premium
        self.report(await administration.by(Actor.server("config")).edit_slowly(self.declare))

    async def declare(self, draft: Draft) -> list[str]:
        """Returns the paths of the entities that were there, and that it changes."""
        try:
            return await declare(draft, self.manifest)
        except BusError as error:
            raise UserError(f"{self.path}: {error}") from None

    def report(self, changed: list[str]) -> None:
        if changed:
            facts = {"count": len(changed), "entities": changed[:_PATHS_LOGGED]}
            _log.info("config.applied", extra={"file": str(self.path), **facts})
