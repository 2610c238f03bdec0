"""The content of a backup file: a series of MessagePack arrays, the same for every database.

["namespace", {...}]     then one ["entity", row] for each entity
["store", index, {...}]  any number, with rows in the columns of `store.dump`
["audit", [row, ...]]    any number
["body", key]            then ["chunk", bytes] up to an empty one
"""

from collections.abc import AsyncIterator, Iterator
from dataclasses import asdict
from typing import IO, Any

import msgpack

from trunkline.model.catalogue import Change
from trunkline.model.records import Changes, LaneTotals
from trunkline.model.trail_store import Record
from trunkline.storage import catalogue_encoding as encoding
from trunkline.storage.backup import parts
from trunkline.storage.backup.blocks import BlockReader, BlockWriter
from trunkline.storage.dump import add_checkpoints
from trunkline.storage.rows import copy_row, read_copies

_RECORD_BYTES_MAX = 256 << 20
_TEXT = {"unicode_errors": "surrogatepass"}

Records = Iterator[tuple[Any, ...]]


async def write_archive(source: parts.BackupStream, file: IO[bytes]) -> parts.Totals:
    blocks, packer = BlockWriter(file), msgpack.Packer(**_TEXT)

    def write(*record: object) -> None:
        blocks.write(packer.pack(record))

    write("namespace", _describe(source))
    for entity in source.catalogue.entities:
        write("entity", encoding.encode_entity(entity))
    totals = parts.Totals(len(source.catalogue.entities))
    async for part in source.parts:
        totals.count(part)
        if isinstance(part, parts.Portion):
            write("store", part.store, _tables(part.changes))
            continue
        if isinstance(part, parts.TrailPortion):
            write("audit", part.records)
            continue
        write("body", part.key)
        async for chunk in part.chunks:
            if chunk:
                write("chunk", chunk)
        write("chunk", b"")
    blocks.finish()
    return totals


def read_archive(
    file: IO[bytes], name: str, size: int, progress: parts.Progress
) -> parts.BackupStream:
    """Its parts end with an error if the file is damaged, so nothing is final before."""
    records = _records(BlockReader(file, name), size, progress)
    head = next(records)[1]
    encoding.check_format(head["catalogue_format"], name)
    entities = tuple(encoding.decode_entity(next(records)[1]) for _ in range(head["entities"]))
    keys = encoding.decode_keys(head["keys"])
    return parts.BackupStream(
        encoding.decode_identity(head["identity"]),
        Change(
            head["version"],
            head["next_entity_id"],
            entities,
            keys=keys,
            whole=True,
            inventory=head.get("inventory"),
        ),
        parts.Credentials(**head["credentials"]),
        head["taken_ms"],
        _parts(records),
    )


def _describe(source: parts.BackupStream) -> dict[str, object]:
    catalogue = source.catalogue
    return {
        "taken_ms": source.taken_ms,
        "credentials": asdict(source.credentials),
        "catalogue_format": encoding.FORMAT_VERSION,
        "identity": encoding.encode_identity(source.identity),
        "version": catalogue.version,
        "next_entity_id": catalogue.next_entity_id,
        "keys": encoding.encode_keys(catalogue.keys or ()),
        "inventory": catalogue.inventory,
        "entities": len(catalogue.entities),
    }


def _records(blocks: BlockReader, size: int, progress: parts.Progress) -> Records:
    unpacker = msgpack.Unpacker(use_list=False, max_buffer_size=_RECORD_BYTES_MAX, **_TEXT)
    while (block := blocks.next_block()) is not None:
        unpacker.feed(block)
        yield from unpacker
        progress("bytes", blocks.position, size)


async def _parts(records: Records) -> AsyncIterator[parts.Part]:
    for kind, *fields in records:
        if kind == "store":
            yield parts.Portion(fields[0], _changes(fields[1]))
        elif kind == "audit":
            yield parts.TrailPortion([Record(*row) for row in fields[0]])
        else:
            yield parts.LargeBody(fields[0], _chunks(records))


async def _chunks(records: Records) -> AsyncIterator[bytes]:
    while chunk := next(records)[1]:
        yield chunk


def _tables(changes: Changes) -> dict[str, object]:
    return {
        "bodies": changes.bodies,
        "copies": list(map(copy_row, changes.added)),
        "tallies": [
            (t.lane, t.messages, t.size, t.last_sequence, t.accessed_ms) for t in changes.totals
        ],
        "seen": list(changes.seen.items()),
        "session_states": list(changes.session_states.items()),
        "checkpoints": changes.checkpoint_rows(),
    }


def _changes(tables: dict[str, Any]) -> Changes:
    changes = Changes()
    changes.bodies = list(tables["bodies"])
    changes.added = read_copies(tables["copies"])
    changes.totals = [LaneTotals(*row) for row in tables["tallies"]]
    changes.seen = dict(tables["seen"])
    changes.session_states = dict(tables["session_states"])
    add_checkpoints(changes, tables.get("checkpoints", ()), tables.get("marks", ()))
    return changes
