"""Creating and migrating schemas. Each records the migrations that it has had."""

from trunkline.model.store import NewerFormatError
from trunkline.storage.migrations import migrations_in
from trunkline.storage.postgres.connection import Connection

CATALOGUE_SCHEMA = "trunkline_catalogue"
LEASES_SCHEMA = "trunkline_leases"
PAYLOADS_SCHEMA = "trunkline_payloads"

_ADVISORY_LOCK = int.from_bytes(b"trunklin")
_MIGRATION_TIMEOUT_S = 600.0
_EXISTS = """
    SELECT count(*) FROM pg_catalog.pg_tables WHERE schemaname = $1 AND tablename = 'migrations'"""


def store_schema(index: int) -> str:
    return f"trunkline_store_{index}"


def migrations(schema: str) -> tuple[str, ...]:
    """The second word of a schema's name is that of its SQL files."""
    return migrations_in("trunkline.storage.postgres", schema.split("_")[1])


async def format_of(db: Connection, schema: str) -> int:
    """0 if the schema is not there."""
    if not await db.value(_EXISTS, schema):
        return 0
    return int(await db.value(f"SELECT coalesce(max(number), 0) FROM {schema}.migrations"))


async def lock_schemas(db: Connection) -> None:
    """Begin a transaction in which no other node creates or migrates anything."""
    await db.script(f"BEGIN; SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")


async def migrate(db: Connection, schema: str) -> None:
    """Create the schema or bring it up to date. The caller has called `lock_schemas`."""
    version = await supported_format(db, schema)
    if not version:
        await db.script(
            f"""CREATE SCHEMA {schema};
            CREATE TABLE {schema}.migrations (
                number integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())"""
        )
    usual_s, db.timeout_s = db.timeout_s, _MIGRATION_TIMEOUT_S
    for number, script in enumerate(migrations(schema)[version:], version + 1):
        await db.script(
            f"SET LOCAL search_path = {schema}; SET LOCAL lock_timeout = 0; {script}\n;"
            f"INSERT INTO migrations VALUES ({number})"
        )
    db.timeout_s = usual_s


async def create_store(db: Connection, incarnation: str, index: int) -> None:
    """An empty one, and its lease. The caller has called `lock_schemas`."""
    schema = store_schema(index)
    await migrate(db, schema)
    await db.rows(f"INSERT INTO {schema}.identity VALUES ($1, $2)", incarnation, index)
    await db.rows(f"INSERT INTO {LEASES_SCHEMA}.leases VALUES ($1, $2)", index, incarnation)


async def upgrade(db: Connection, schema: str) -> bool:
    """Bring an existing schema up to date. False if there is none."""
    version = await supported_format(db, schema)
    if 0 < version < len(migrations(schema)):
        await lock_schemas(db)
        await migrate(db, schema)
        await db.script("COMMIT")
    return version > 0


async def supported_format(db: Connection, schema: str) -> int:
    """As `format_of`, but a newer format is refused."""
    version, latest = await format_of(db, schema), len(migrations(schema))
    if version > latest:
        raise NewerFormatError(
            f"{schema} in PostgreSQL at {db.name} has format {version}, and this release reads "
            f"up to {latest}. Upgrade Trunkline."
        )
    return version
