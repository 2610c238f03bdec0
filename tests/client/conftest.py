import contextlib
import sqlite3

import psycopg
import pytest

from tests.client.fakes import FakeQueue
from tests.client.forms import AsyncForm, SyncForm
from tests.support.postgres import Postgres


@pytest.fixture(params=[SyncForm, AsyncForm], ids=lambda form: form.name)
def form(request):
    with contextlib.closing(request.param()) as form:
        yield form


@pytest.fixture
def queues(form):
    pair = [FakeQueue(), FakeQueue()]
    yield pair
    for queue in pair:
        queue.heal()


@pytest.fixture(scope="session")
def postgres():
    with Postgres(fsync="off") as running:  # No test here cuts the power.
        yield running


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.servers)])
def database(request, tmp_path):
    """Where an outbox or a record of seen messages lives."""
    if request.param == "sqlite":
        return str(tmp_path / "app.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def connection(database):
    """The application's own connection to that database."""
    if database.startswith("postgresql://"):
        connection = psycopg.connect(database, row_factory=psycopg.rows.dict_row)
    else:
        connection = sqlite3.connect(database, check_same_thread=False)
    with contextlib.closing(connection):
        yield connection
