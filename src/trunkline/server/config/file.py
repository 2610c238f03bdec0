"""Reading `--config` and `--emulator` files. Only then is pydantic imported, which is slow."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trunkline.server.config.declarations import Config
from trunkline.server.errors import UserError
from trunkline.servicebus.errors import BusError
from trunkline.topology.declarations import Manifest, mistake

TOML_BYTES_MAX = 16 * 1024 * 1024
EMULATOR_BYTES_MAX = 1024 * 1024

_log = logging.getLogger(__name__)


def read_config(path: Path) -> Config:
    with reading(path):
        return parse_config(path, read_bytes(path, TOML_BYTES_MAX))


def parse_config(path: Path, content: bytes) -> Config:
    import tomllib

    from trunkline.server.config import toml

    document = tomllib.loads(decoded(content))
    settings, manifest = toml.read(document)
    shared = {name: table for name, table in document.items() if name.lower() != "server"}
    digest = hashlib.sha256(json.dumps(shared, sort_keys=True, default=str).encode()).hexdigest()
    modified_ms = path.stat().st_mtime_ns // 1_000_000
    return Config(path, manifest, settings.relative_to(path.parent), digest, modified_ms)


def read_emulator_config(path: Path) -> Config:
    with reading(path):
        manifest = parse_emulator_config(read_bytes(path, EMULATOR_BYTES_MAX))
    for remark in manifest.remarks:
        _log.warning("config.ignored", extra={"file": str(path), "reason": remark})
    return Config(path, manifest)


def parse_emulator_config(content: bytes) -> Manifest:
    from trunkline.topology import emulator_json

    check_size(content, EMULATOR_BYTES_MAX)
    return emulator_json.read(decoded(content, "replace"))  # as .NET reads a file


def read_bytes(path: Path, bytes_max: int) -> bytes:
    with path.open("rb") as file:
        content = file.read(bytes_max + 1)
    check_size(content, bytes_max)
    return content


def check_size(content: bytes, bytes_max: int) -> None:
    if len(content) > bytes_max:
        raise mistake(f"the file is larger than {bytes_max // 2**20} MB.")


def decoded(content: bytes, errors: str = "strict") -> str:
    """UTF-8, or the UTF-16 in which Windows PowerShell saves a command's output."""
    return content.decode(json.detect_encoding(content), errors)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever goes wrong with a file becomes one line that names it."""
    try:
        yield
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path}: the file is not UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{path}: the file is nested too deeply.") from None
    except (BusError, ValueError) as error:
        raise UserError(f"{path}: {error}") from None
