"""Opening a namespace: its catalogue, its stores and its certificate authority.

An `Opener` is all that a node knows of where these are kept. `local` and `cluster_opening` each
have one, and this is what they share.
"""

import hashlib
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from trunkline.broker.loop import Broker
from trunkline.model.audit.changes import key_differences
from trunkline.model.audit.records import Actor
from trunkline.model.audit.trail import log
from trunkline.model.catalogue import Catalogue, CatalogueStore, Identity
from trunkline.model.clock import Clock
from trunkline.model.commands import BrokerPort
from trunkline.model.store import Store
from trunkline.payloads import PayloadStore, open_store
from trunkline.routing.namespace import Namespace
from trunkline.server.config.settings import STORES_DEFAULT, Settings
from trunkline.server.errors import UserError
from trunkline.servicebus.connection_string import ROOT_KEY_NAME
from trunkline.servicebus.entities import AuthorizationRule, Right
from trunkline.servicebus.sas import new_key

if TYPE_CHECKING:
    from trunkline.cluster.node import ClusterNode
    from trunkline.server.worker import Worker

_START = Actor.server("start")


class LocalBroker(BrokerPort, Protocol):
    index: int

    async def start(self) -> None: ...

    async def stop(self) -> None: ...


MakeBroker = Callable[[int, Callable[[], Awaitable[Store]], Catalogue, Clock], LocalBroker]


@dataclass(frozen=True)
class Opening:
    """What an opener is given. It must leave the authority in the folder (`save_authority`)."""

    folder: Path  # private, and locked
    settings: Settings
    clock: Clock
    certificate_names: list[str]  # for an authority that has yet to be made
    name: str = "trunkline"
    key: str | None = field(default=None, repr=False)  # the root key, if the operator chose it
    worker: "Worker | None" = None
    make_broker: MakeBroker = Broker  # for stores in the data folder

    @property
    def key_digest(self) -> str | None:
        """An opener records it and applies each key once, or a restart would undo a rotation."""
        return self.key and hashlib.sha256(self.key.encode()).hexdigest()

    async def open_catalogue(self, store: CatalogueStore) -> Catalogue:
        """Creates the namespace if the store has none."""
        stores = self.settings.stores or max(STORES_DEFAULT, self.settings.workers)
        identity = Identity(self.name, stores, self.settings.partitions, self.clock.now_ms())
        keys = [self._new_root_key()]
        records = [each.record(identity.created_ms, _START) for each in key_differences((), keys)]
        catalogue = await Catalogue.open(store, identity, keys, records)
        for record in records if catalogue.identity == identity else ():
            log(record)
        self._require_same_shape(catalogue)
        return catalogue

    async def put_given_key(self, namespace: Namespace) -> None:
        root = next((key for key in namespace.catalogue.keys if key.name == ROOT_KEY_NAME), None)
        if self.key is not None and (root is None or root.primary_key != self.key):
            given = replace(root, primary_key=self.key) if root else self._new_root_key()
            await namespace.administration.by(_START).put_key(given)

    def _new_root_key(self) -> AuthorizationRule:
        now_ms = self.clock.now_ms()
        primary = self.key or new_key()
        return AuthorizationRule(
            ROOT_KEY_NAME, frozenset(Right), primary, new_key(), now_ms, now_ms
        )

    def _require_same_shape(self, catalogue: Catalogue) -> None:
        for flag, asked, held in (
            ("--stores", self.settings.stores, catalogue.store_count),
            ("--partitions", self.settings.partitions, catalogue.partition_count),
        ):
            if asked not in (None, held):
                made = f"with {flag} {held}" if held else f"without {flag}"
                raise UserError(f"This namespace was created {made}, and that cannot change.")


class Opened(NamedTuple):
    namespace: Namespace
    cluster: "ClusterNode | None" = None


Opener = Callable[[Opening], AbstractAsyncContextManager[Opened]]


def named_payload_store(settings: Settings) -> PayloadStore | None:
    """The one that --payloads names."""
    try:
        return open_store(settings.payloads) if settings.payloads else None
    except ValueError as error:
        raise UserError(f"--payloads: {error}") from None
