import pytest

from trunkline.remote.administration import RemoteAdministration
from trunkline.remote.connection import RemoteConnection
from trunkline.remote.endpoint import Endpoint
from trunkline.servicebus.entities import EntityDescription, Kind


@pytest.fixture
def endpoint(server):
    return Endpoint.from_connection_string(server.connection_string)


@pytest.fixture
async def bus(endpoint):
    async with await RemoteConnection.open(endpoint) as connection:
        yield connection


@pytest.fixture
async def admin(endpoint):
    async with RemoteAdministration(endpoint) as client:
        yield client


@pytest.fixture
def make_queue(admin, name):
    async def make(**settings):
        await admin.create(name, EntityDescription(Kind.QUEUE, **settings))
        return name

    return make
