"""What has lately changed in this node's catalogue, to pass on to nodes that are behind.

A node holds only committed changes, so another may apply them without asking the database.
"""

from typing import Any

from trunkline.model.catalogue import Catalogue, Change, Entity
from trunkline.storage import catalogue_encoding as encoding

ENTRIES_MAX = 10_000  # a node that is further behind is given everything


class Journal:
    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self._known_since = catalogue.version
        self._versions: dict[int, int] = {}  # at which each entity last changed, oldest first
        catalogue.watch(self._note)

    def since(self, version: int) -> list[Any]:
        """Plain values, for `apply` on a node that has at least that version."""
        catalogue = self.catalogue
        whole = version < self._known_since
        ids = self._changed(version)
        if whole:
            ids = [entity.id for entity in (*catalogue.entities(), *catalogue.temporary.values())]
        entities = {entity_id: catalogue.get(entity_id) for entity_id in sorted(ids)}
        # Most entities are described alike, and a description is most of a row.
        descriptions: dict[str, int] = {}
        rows = [
            (*row[:2], descriptions.setdefault(row[2], len(descriptions)), *row[3:])
            for row in map(encoding.encode_entity, filter(None, entities.values()))
        ]
        return [
            catalogue.version,
            catalogue.next_entity_id,
            rows,
            [entity_id for entity_id, entity in entities.items() if entity is None],
            encoding.encode_keys(catalogue.keys),
            whole,
            list(descriptions),
            catalogue.inventory if catalogue.inventory_version > version else None,
        ]

    def apply(self, plain: list[Any]) -> None:
        version, next_entity_id, rows, deleted, keys, whole, descriptions, inventory = plain
        if version > self.catalogue.version:
            entities = tuple(
                encoding.decode_entity((*row[:2], descriptions[row[2]], *row[3:])) for row in rows
            )
            keys = encoding.decode_keys(keys)
            self.catalogue.apply(
                Change(
                    version, next_entity_id, entities, tuple(deleted), keys, whole, (), inventory
                )
            )

    def _changed(self, version: int) -> list[int]:
        ids = []
        for entity_id, changed in reversed(self._versions.items()):
            if changed <= version:
                break
            ids.append(entity_id)
        return ids

    def _note(self, old: Entity | None, new: Entity | None) -> None:
        if entity := new or old:
            self._versions.pop(entity.id, None)
            self._versions[entity.id] = self.catalogue.version
            if len(self._versions) > ENTRIES_MAX:
                self._known_since = self._versions.pop(next(iter(self._versions)))
