"""Fixtures that run a test on each kind of payload store. Import them into a conftest.py."""

import pytest

from tests.support.azurite import Azurite
from tests.support.s3 import S3
from trunkline.payloads import open_store

CLOUDS = [pytest.param(name, marks=pytest.mark.servers) for name in ("azurite", "s3")]


@pytest.fixture(scope="session")
def azurite():
    with Azurite() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with S3() as server:
        yield server


@pytest.fixture(params=["folder", *CLOUDS])
def store_arguments(request, tmp_path):
    """The URL and options of a new, empty store."""
    if request.param != "folder":
        return request.getfixturevalue(request.param).new_store()
    store = open_store(tmp_path / "store")
    store.create()
    return store.url, {}


@pytest.fixture
def store(store_arguments):
    url, options = store_arguments
    return open_store(url, **options)
