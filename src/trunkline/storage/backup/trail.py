"""The audit trail as a source. Damage there costs records, and never the backup of messages."""

from collections.abc import AsyncIterator, Callable

from trunkline.model.audit.records import Actor, new_record
from trunkline.model.store import StoreDamaged
from trunkline.model.trail_store import EVERY, TrailStore
from trunkline.servicebus.errors import BusError
from trunkline.storage.backup.parts import TrailPortion

_RECORDS_PER_PORTION = 200


async def read_trail(
    store: TrailStore, now_ms: int, report: Callable[[str], None] | None
) -> AsyncIterator[TrailPortion]:
    """Up to the record that is the last one now. A loss is itself recorded, in the copy."""
    damage = None
    try:
        newest = await store.read(EVERY, EVERY, 1, newest_first=True)
        left = range(newest[0][0] + 1 if newest else 0)
        damaged = 0
        while rows := await store.read(left, EVERY, _RECORDS_PER_PORTION):
            whole = [record for _, record in rows if record]
            damaged += len(rows) - len(whole)
            left = range(rows[-1][0] + 1, left.stop)
            yield TrailPortion(whole)
        if damaged:
            damage = f"The audit trail has {damaged:,} altered records."
    except BusError as error:
        if not isinstance(error.__cause__, StoreDamaged):
            raise
        damage = "A part of the audit trail cannot be read."
    if damage:
        if report:
            report(damage)
        outcome = {"error": damage}
        actor = Actor.server("backup")
        yield TrailPortion([new_record(now_ms, actor, "trail.damaged", {}, outcome=outcome)])
