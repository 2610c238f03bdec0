"""The certificate authority's files in the data folder.

The library that reads and makes them would be a quarter of an idle server's memory, which never
comes back. So a start reads the authority's names from a file of their own, and has a new authority
made by another process.
"""

import hashlib
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from trunkline.gateway.host_names import LOCAL_NAMES, certificate_name
from trunkline.server.errors import UserError
from trunkline.server.folder import AUTHORITY_FILE, CA_FILE, CA_NAMES_FILE, write_file

if TYPE_CHECKING:
    from trunkline.gateway.certificates import CertificateAuthority

_MAKER = "trunkline.gateway.certificates"
_CERTIFICATE = b"-----BEGIN CERTIFICATE-----"


def expect_authority(folder: Path) -> None:
    """If `ensure_authority` will need the other process, that can load while this one does."""
    if _MAKER not in sys.modules and not os.path.exists(folder / AUTHORITY_FILE):
        _maker()


def ensure_authority(folder: Path, names: Iterable[str]) -> None:
    """Make the folder's authority, for these names, unless it has one."""
    if (folder / AUTHORITY_FILE).exists():
        _names_of_authority(folder)
    elif _MAKER in sys.modules:  # there is nothing left to save
        save_authority(folder, sys.modules[_MAKER].CertificateAuthority.create(names))
    else:
        maker = _maker()
        _maker.cache_clear()
        made, complaint = maker.communicate(" ".join(names).encode() + b"\n")
        if maker.returncode:
            reason = complaint.decode(errors="replace").strip().rpartition("\n")[2]
            raise UserError(f"Cannot make a certificate authority: {reason or maker.returncode}")
        all_names, _, private_pem = made.partition(b"\n")
        write_file(folder / AUTHORITY_FILE, private_pem)
        _save_public(folder, private_pem, all_names.decode().split())


def save_authority(folder: Path, authority: "CertificateAuthority") -> None:
    write_file(folder / AUTHORITY_FILE, authority.private_pem)
    _save_public(folder, authority.private_pem, authority.names)


def require_names(folder: Path, names: Iterable[str]) -> list[str]:
    """All the names of the folder's authority, which must include these."""
    known = _names_of_authority(folder)
    if missing := [name for name in names if name not in known]:
        flags = " ".join(
            f"--hostname {name}" for name in [*known, *missing] if name not in LOCAL_NAMES
        )
        raise UserError(
            f"The certificate authority in {folder} cannot vouch for {', '.join(missing)}. Run "
            f"`trunkline reissue-certificates {flags}` on it, and give clients the new ca.pem."
        )
    return known


def checked_names(names: Iterable[str]) -> list[str]:
    try:
        return [certificate_name(name) for name in names]
    except ValueError as error:
        raise UserError(str(error)) from None


def load_authority(folder: Path) -> "CertificateAuthority":
    from trunkline.gateway.certificates import CertificateAuthority

    try:
        return CertificateAuthority.load((folder / AUTHORITY_FILE).read_bytes())
    except ValueError:
        raise UserError(
            f"{folder / AUTHORITY_FILE} is damaged. Restore it, or make a new one with "
            "`trunkline reissue-certificates --hostname NAME`."
        ) from None


@cache
def _maker() -> subprocess.Popen[bytes]:
    """It reads a line of names, and writes all the authority's names and then its PEM."""
    env, pipe = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}, subprocess.PIPE
    command = [sys.executable, "-P", "-m", _MAKER]
    return subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, stderr=pipe)


def _names_of_authority(folder: Path) -> list[str]:
    """If any of the files has changed, the authority is read, and the others are made again."""
    with suppress(FileNotFoundError, ValueError):
        digest, *names = (folder / CA_NAMES_FILE).read_text("ascii").split()
        pems = [(folder / name).read_bytes() for name in (AUTHORITY_FILE, CA_FILE)]
        if digest == _digest(pems, names):
            return names
    authority = load_authority(folder)
    _save_public(folder, authority.private_pem, authority.names)
    return authority.names


def _save_public(folder: Path, private_pem: bytes, names: Sequence[str]) -> None:
    public_pem = private_pem[private_pem.index(_CERTIFICATE) :]
    write_file(folder / CA_FILE, public_pem, mode=0o644)
    lines = [_digest([private_pem, public_pem], names), *names, ""]
    write_file(folder / CA_NAMES_FILE, "\n".join(lines).encode())


def _digest(pems: Sequence[bytes], names: Sequence[str]) -> str:
    return hashlib.sha256(b"\0".join([*pems, *map(str.encode, names)])).hexdigest()
