"""Which `--config` files a cluster has had, so that a node with an old one cannot undo a new one.

The nodes share a list of the files' digests, the one in force last. A digest leaves out `[server]`,
which differs from node to node. The history is checked within the catalogue's edit, which is made
again if another node changes the catalogue meanwhile.
"""

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trunkline.model.admin.draft import Draft
from trunkline.model.audit.records import Actor
from trunkline.model.leases import SharedValues
from trunkline.routing.namespace import Namespace
from trunkline.server.config.declarations import Config
from trunkline.server.folder import CONFIG_DIGEST_FILE, write_file

FILES_REMEMBERED = 1000

_SHARED_NAME = "config-files"
_log = logging.getLogger(__name__)


class _Applied(NamedTuple):
    digest: str
    modified_ms: int
    applied_ms: int


async def apply_unless_superseded(
    config: Config, namespace: Namespace, values: SharedValues, folder: Path
) -> None:
    own_file, own_digest = folder / CONFIG_DIGEST_FILE, None
    with suppress(FileNotFoundError):
        own_digest = own_file.read_text("utf-8")

    async def edits(draft: Draft) -> list[str] | None:
        history = [
            _Applied(*each) for each in json.loads(await values.shared(_SHARED_NAME) or "[]")
        ]
        if _is_superseded(config, history, own_digest):
            return None
        changed = await config.declare(draft)
        if not history or history[-1].digest != config.digest:
            now_ms = namespace.clock.now_ms()
            history.append(_Applied(config.digest, min(config.modified_ms, now_ms), now_ms))
            text = json.dumps(history[-FILES_REMEMBERED:])
            await values.share(_SHARED_NAME, text.encode(), replace=True)
        return changed

    namespace.administration.premium |= config.premium
    if not config.declarations:
        return
    changed = await namespace.administration.by(Actor.server("config")).edit_slowly(edits)
    if changed is None:
        namespace.configured = {}
        reason = (
            "The cluster has had a newer file, so this one's entities were not applied. "
            "To go back to it, give it a new revision under [namespace]."
        )
        _log.warning("config.superseded", extra={"file": str(config.path), "reason": reason})
    else:
        config.report(changed)
        write_file(own_file, config.digest.encode())


def _is_superseded(config: Config, history: list[_Applied], own_digest: str | None) -> bool:
    if not history or history[-1].digest == config.digest:
        return False
    in_force = history[-1]
    if all(each.digest != config.digest for each in history):
        return config.modified_ms < in_force.modified_ms
    # The cluster has left this file behind, unless someone has since edited it back. Its time alone
    # does not show that, because deployment tools write a file anew at every start.
    was_edited = own_digest not in (None, config.digest)
    return not (was_edited and config.modified_ms > in_force.applied_ms)
