"""What only Resource Manager knows. The catalogue keeps it as one text, so it is kept small.

The text is a JSON object with an *entry* for each resource group and deployment, and one for the
namespace. An entry is the resource as Resource Manager shows it. Entities are not in it.
"""

import json
from functools import lru_cache

from trunkline.gateway.resource_manager.ids import DEPLOYMENT, GROUP, ResourceId, read_path
from trunkline.model.admin.draft import Draft
from trunkline.model.catalogue import Catalogue
from trunkline.servicebus.errors import BusError, Fault
from trunkline.topology.documents import Document

BYTES_MAX = 1024 * 1024
DEPLOYMENTS_MAX = 200


def entries(source: Catalogue | Draft, kind: str, group: str = "") -> list[Document]:
    """Oldest first. They are shared, so change only a copy."""
    begins = f"{kind}|{group.lower()}|" if group else f"{kind}|"
    return [entry for key, entry in _decoded(source.inventory).items() if key.startswith(begins)]


def find(source: Catalogue | Draft, resource: ResourceId) -> Document | None:
    return _decoded(source.inventory).get(_key(resource))


def id_of(entry: Document) -> ResourceId:
    return read_path(entry["id"].split("/")[1:]).id


def put(draft: Draft, resource: ResourceId, fields: Document) -> None:
    """The oldest deployments make room."""
    kept, key = dict(_decoded(draft.inventory)), _key(resource)
    # It keeps its first id, and so the case in which it was first named.
    entry = {"id": kept[key]["id"] if key in kept else str(resource), **fields}
    if resource.type == DEPLOYMENT:
        kept.pop(key, None)
    kept[key] = entry
    history = [each for each in kept if each.startswith(f"{DEPLOYMENT}|") and each != key]
    excess = len(_encoded(kept)) - BYTES_MAX
    while history and (
        excess > 0 or len(history) + (resource.type == DEPLOYMENT) > DEPLOYMENTS_MAX
    ):
        oldest = history.pop(0)
        excess -= len(_encoded({oldest: kept.pop(oldest)})) - len("{}")
    if excess > 0:
        text = f"Resource groups and their tags may take {BYTES_MAX:,} bytes. Delete one first."
        raise BusError(Fault.ARGUMENT, text)
    draft.inventory = _encoded(kept)


def remove(draft: Draft, resource: ResourceId) -> bool:
    """A group takes its entries with it. False if there was none."""
    old, doomed = _decoded(draft.inventory), _key(resource)
    if doomed not in old:
        return False
    emptied = resource.group.lower() if resource.type == GROUP else None
    kept = {key: each for key, each in old.items() if key.split("|")[1] != emptied}
    kept.pop(doomed, None)
    draft.inventory = _encoded(kept)
    return True


def _key(resource: ResourceId) -> str:
    return f"{resource.type}|{resource.group}|{resource.name}".lower()


@lru_cache(maxsize=2)
def _decoded(text: str) -> dict[str, Document]:
    decoded: dict[str, Document] = json.loads(text or "{}")
    return decoded


def _encoded(value: Document) -> str:
    return json.dumps(value, separators=(",", ":"))
