"""The library's tables, in a SQLite file or a PostgreSQL database that may be the application's."""

from trunkline.client.database.base import Database, Location
from trunkline.client.database.postgres import PostgresDatabase
from trunkline.client.database.sqlite import SqliteDatabase


def open_database(location: Location) -> Database:
    if str(location).lower().startswith(("postgresql://", "postgres://")):
        return PostgresDatabase(str(location))
    return SqliteDatabase(location)


def open_prepared(location: Location, part: str, version: int, schema: list[str]) -> Database:
    database = open_database(location)
    try:
        database.prepare(part, version, schema)
    except BaseException:
        database.close()
        raise
    return database
