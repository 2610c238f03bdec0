import sys

import pytest

from trunkline.store.postgres.connection import Database


@pytest.mark.parametrize(
    "url",
    [
        "mysql://user:secret@host/db",
        "user:secret@host/db",
        "host=db password=secret",
        "postgresql://user:secret/more@host/db",
        "postgresql://user:1/secret@host/db",
        "postgresql://user:secret?more@host/db",
        "postgresql://user:1?secret@host/db",
        "postgresql://user:1#secret@host/db",
        "postgresql://user:a@secret@host/db",
        "postgresql://user:[secret@host/db",
        "postgresql://user:secret@host:port/db",
    ],
)
def test_a_bad_url_is_refused_without_quoting_it(url):
    with pytest.raises(ValueError) as refusal:
        Database(url)
    assert "secret" not in str(refusal.value)


def test_a_name_has_no_password():
    database = Database("postgres://user:secret@a:1,[::1]:2/bus?password=secret&sslmode=require")
    assert database.name == "a:1,[::1]:2/bus"
    assert "secret" not in repr(database)


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    with pytest.raises(ValueError, match=r"pip install 'trunkline\[postgres\]'"):
        Database("postgresql://host/db")
