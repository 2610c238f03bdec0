import pytest


@pytest.fixture
def admin(server):
    with server.admin() as client:
        yield client
