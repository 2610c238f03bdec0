import pytest

from tests.support.operator import Operator
from tests.support.resource_manager import Manager, port_option
from tests.support.server import Server


@pytest.fixture(scope="package")
def bus(tmp_path_factory):
    port, option = port_option()
    folder = tmp_path_factory.mktemp("resource-manager") / "data"
    with Server(folder, option, "--testing", "--log-level=debug", "--stores=2") as server:
        server.manager_port = port
        yield server


@pytest.fixture
def bare(bus):
    """Resource Manager before anything has been created in it."""
    Operator(bus).fetch("POST", "testing/reset")
    with Manager(bus.manager_port, bus.ca_file, bus.key) as manager:
        yield manager


@pytest.fixture
def manager(bare):
    bare.create_namespace()
    return bare
