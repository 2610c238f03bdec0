"""One certificate authority for all nodes: the database has it, and each data folder a copy.

A folder also records which authority it last had from the database. If its copy differs from
that, `reissue-certificates` was run on it, and the new authority goes to all nodes.
"""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from trunkline.gateway.certificates import CertificateAuthority
from trunkline.model.leases import SharedValues
from trunkline.server.certificates import save_authority
from trunkline.server.folder import AUTHORITY_FILE, CLUSTER_MARK, write_file
from trunkline.servicebus.errors import BusError

SHARED_NAME = "authority"
INTERVAL_S = 2.0

_log = logging.getLogger(__name__)


@asynccontextmanager
async def shared_authority(
    folder: Path, names: list[str], incarnation: str, store: SharedValues
) -> AsyncIterator[None]:
    """`names` are for an authority that has yet to be made."""

    async def follow() -> None:
        while True:
            await asyncio.sleep(INTERVAL_S)
            try:
                with suppress(BusError):  # the node reports the catalogue's absence
                    await _exchange(folder, incarnation, store)
            except OSError as error:
                _log.error("authority.not_written", extra={"reason": str(error)})

    await store.share(SHARED_NAME, CertificateAuthority.create(names).private_pem)
    await _exchange(folder, incarnation, store)
    following = asyncio.create_task(follow())
    try:
        yield
    finally:
        following.cancel()


async def _exchange(folder: Path, incarnation: str, store: SharedValues) -> None:
    shared = await store.shared(SHARED_NAME)
    if reissued := await asyncio.to_thread(_reissued, folder, incarnation):
        shared = await store.share(SHARED_NAME, reissued, replace=True)
    if shared is not None:
        await asyncio.to_thread(_keep, folder, incarnation, shared, reissued)


def _reissued(folder: Path, incarnation: str) -> bytes | None:
    own, mark = _own(folder), folder / CLUSTER_MARK
    recorded = mark.read_text("utf-8") if mark.exists() else ""
    is_new = own and recorded.startswith(incarnation) and recorded != _record(incarnation, own)
    return own if is_new else None


def _keep(folder: Path, incarnation: str, shared: bytes, reissued: bytes | None) -> None:
    # An authority that was reissued since `reissued` was read stays, for the next `_exchange`.
    if _reissued(folder, incarnation) == reissued:
        save_authority(folder, CertificateAuthority.load(shared))
        write_file(folder / CLUSTER_MARK, _record(incarnation, shared).encode())


def _own(folder: Path) -> bytes | None:
    try:
        return CertificateAuthority.load((folder / AUTHORITY_FILE).read_bytes()).private_pem
    except (FileNotFoundError, ValueError):
        return None


def _record(incarnation: str, private_pem: bytes) -> str:
    return f"{incarnation} {hashlib.sha256(private_pem).hexdigest()}\n"
