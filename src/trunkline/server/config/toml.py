"""The shape of the `--config` file: the entities, and `[server]`."""

from dataclasses import fields as fields_of
from typing import Annotated, Any

from pydantic import BeforeValidator

from trunkline.server.config.settings import OidcSettings, Role, Settings
from trunkline.servicebus.validation import match_fields
from trunkline.topology import fields, toml
from trunkline.topology.declarations import Manifest


def _read_server(given: object) -> object:
    """Names and keywords in any letter case, as in the rest of the file."""
    server = _respelt(given, Settings)
    for name in {"log_format", "log_level"} & server.keys():
        server[name] = str(server[name]).strip().lower()
    if "oidc" in server:
        oidc = server["oidc"] = _respelt(server["oidc"], OidcSettings)
        if isinstance(oidc.get("roles"), list):
            oidc["roles"] = [_respelt(role, Role) for role in oidc["roles"]]
            for role in oidc["roles"]:
                if isinstance(role.get("rights"), list):
                    role["rights"] = [str(right).strip().capitalize() for right in role["rights"]]
    return server


def _respelt(given: object, table: type) -> dict[str, Any]:
    return match_fields(given, [field.name for field in fields_of(table)])


class _File(toml.File):
    server: Annotated[Settings, BeforeValidator(_read_server)] = Settings()


def read(document: object) -> tuple[Settings, Manifest]:
    file = fields.validate(_File, document, toml.locate)
    return file.server, file.manifest()
