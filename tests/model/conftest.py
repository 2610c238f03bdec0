from dataclasses import dataclass

import pytest

from tests.support.actor import TESTER
from trunkline.model.admin.administration import Administration
from trunkline.model.catalogue import Catalogue, Identity
from trunkline.model.clock import Clock
from trunkline.servicebus.entities import AuthorizationRule, Right
from trunkline.storage.sqlite.catalogue import SqliteCatalogueStore

ROOT = AuthorizationRule("root", frozenset(Right), "first-secret", "second-secret")


@dataclass
class Node:
    store: SqliteCatalogueStore
    catalogue: Catalogue
    administration: Administration

    @property
    def admin(self):
        return self.administration.by(TESTER)


@pytest.fixture
async def open_node(tmp_path):
    """Each call opens the same catalogue again, as a restart or another node would."""
    stores = []

    async def nothing():
        pass

    async def open_node(applied=nothing, **identity):
        stores.append(store := await SqliteCatalogueStore.open(tmp_path / "catalogue.db"))
        catalogue = await Catalogue.open(store, Identity(**identity), [ROOT])
        return Node(store, catalogue, Administration(catalogue, store, Clock(), applied))

    yield open_node
    for store in stores:
        await store.close()


@pytest.fixture
async def node(open_node):
    return await open_node()
