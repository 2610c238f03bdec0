"""Opening a namespace: its catalogue, its stores and its certificate authority.

An `Opener` is all that a node knows of where these are kept.
"""

import hashlib
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from trunkline.broker.broker import Broker
from trunkline.broker.catalogue import Catalogue, Identity
from trunkline.broker.clock import Clock
from trunkline.broker.namespace import Namespace
from trunkline.cli.config.settings import STORES_DEFAULT, Settings
from trunkline.cli.errors import CommandError
from trunkline.cli.folder import write_file
from trunkline.cli.server.certificates import ensure_authority
from trunkline.cli.server.local import MakeBroker, local_namespace
from trunkline.cli.server.payload_home import settle_payload_home
from trunkline.cli.server.reserve import disk_reserve
from trunkline.payloads import PayloadStore, open_store
from trunkline.servicebus.connection_string import ROOT_KEY_NAME
from trunkline.servicebus.entities import AuthorizationRule, Right
from trunkline.servicebus.sas import new_key
from trunkline.store.catalogue_sqlite import SqliteCatalogueStore
from trunkline.store.sqlite_files import store_path

CATALOGUE_FILE = "catalogue.db"
CLUSTER_MARK = "cluster"  # in the folder of a cluster's node
GIVEN_KEY_FILE = "given-key.sha256"


@dataclass(frozen=True)
class Opening:
    """What an opener is given. It must leave the authority in the folder (`save_authority`)."""

    folder: Path  # private, and locked
    settings: Settings
    clock: Clock
    certificate_names: list[str]  # for an authority that has yet to be made
    name: str = "trunkline"
    key: str | None = field(default=None, repr=False)  # the root key, if the operator chose it
    make_broker: MakeBroker = Broker  # for stores in the data folder

    def new_identity(self) -> Identity:
        stores = self.settings.stores or STORES_DEFAULT
        return Identity(self.name, stores, self.settings.partitions, self.clock.now_ms())

    def new_root_key(self) -> AuthorizationRule:
        now_ms = self.clock.now_ms()
        primary = self.key or new_key()
        return AuthorizationRule(
            ROOT_KEY_NAME, frozenset(Right), primary, new_key(), now_ms, now_ms
        )

    async def put_given_key(self, namespace: Namespace) -> None:
        root = next((key for key in namespace.catalogue.keys if key.name == ROOT_KEY_NAME), None)
        if self.key is not None and (root is None or root.primary_key != self.key):
            given = replace(root, primary_key=self.key) if root else self.new_root_key()
            await namespace.administration.put_key(given)

    def payload_store(self) -> PayloadStore | None:
        try:
            return open_store(self.settings.payloads) if self.settings.payloads else None
        except ValueError as error:
            raise CommandError(f"--payloads: {error}") from None

    def require_same_shape(self, catalogue: Catalogue) -> None:
        for flag, asked, held in (
            ("--stores", self.settings.stores, catalogue.store_count),
            ("--partitions", self.settings.partitions, catalogue.partition_count),
        ):
            if asked not in (None, held):
                made = f"with {flag} {held}" if held else f"without {flag}"
                raise CommandError(f"This namespace was created {made}, and that cannot change.")


Opener = Callable[[Opening], AbstractAsyncContextManager[Namespace]]


def open_as_set(opening: Opening) -> AbstractAsyncContextManager[Namespace]:
    """In PostgreSQL if the settings name a store, or else in the data folder."""
    if not opening.settings.store:
        return open_local(opening)
    from trunkline.cli.server.cluster_opening import open_cluster  # most servers never need it

    return open_cluster(opening)


@asynccontextmanager
async def open_local(opening: Opening) -> AsyncIterator[Namespace]:
    if opening.settings.peer_port or opening.settings.advertise:
        raise CommandError("--peer-port and --advertise are for a cluster's nodes: give --store.")
    if (opening.folder / CLUSTER_MARK).exists():
        raise CommandError(
            f"{opening.folder} belongs to a node of a cluster. Give its --store, or for a "
            "namespace of its own choose another folder with --data."
        )
    async with disk_reserve(opening.folder):
        ensure_authority(opening.folder, opening.certificate_names)
        store = await SqliteCatalogueStore.open(opening.folder / CATALOGUE_FILE)
        try:
            if await store.identity() is None and store_path(opening.folder, 0).exists():
                raise CommandError(
                    f"{opening.folder} has stores but no catalogue: it was lost, or a restore was "
                    "interrupted. Restore a backup into a new folder."
                )
            catalogue = await Catalogue.open(
                store, opening.new_identity(), [opening.new_root_key()]
            )
            opening.require_same_shape(catalogue)
            payloads = opening.payload_store()
            settle_payload_home(opening.folder, catalogue.incarnation, payloads)
            async with local_namespace(
                opening.folder, catalogue, store, opening.clock, payloads, opening.make_broker
            ) as namespace:
                await _take_given_key(opening, namespace)
                yield namespace
        finally:
            await store.close()


async def _take_given_key(opening: Opening, namespace: Namespace) -> None:
    """A given key counts once, so that a restart does not bring back one that was rotated out."""
    if opening.key is None:
        return
    record = opening.folder / GIVEN_KEY_FILE
    digest = hashlib.sha256(opening.key.encode()).hexdigest().encode()
    seen = record.read_bytes().split() if record.exists() else []
    if digest not in seen:
        await opening.put_given_key(namespace)
        write_file(record, b"\n".join([*seen, digest]))
