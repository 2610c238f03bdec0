"""Deletes the large bodies that no message refers to.

A body goes only when every store says that it has no copy of it, and has had none since before the
question was first asked. So one that is moving between stores is seen by at least one of them.
"""

from trunkline.broker.commands import Event, PayloadsInUse, PayloadsReleased
from trunkline.broker.front.large_bodies import HOLD_MS, holds_folder
from trunkline.broker.front.namespace import Namespace

# For a receiver in receive-and-delete mode, or a peek, to open the body that it was given.
RELEASE_GRACE_MS = 30_000
# A younger body is not taken for an orphan, and the store is listed this often.
ORPHAN_GRACE_MS = 600_000
# From its listing, for a body's message to be committed. A transaction may take two minutes.
COMMIT_GRACE_MS = 150_000
KEYS_PER_QUESTION = 500


class Sweeper:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._released: dict[str, int] = {}
        self._next_listing_ms = namespace.clock.now_ms() + 2 * RELEASE_GRACE_MS
        self._unsubscribes = [port.subscribe(self._hear) for port in namespace.ports]

    def close(self) -> None:
        for unsubscribe in self._unsubscribes:
            unsubscribe()

    async def sweep(self) -> None:
        now_ms = self._namespace.clock.now_ms()
        keys = [key for key, at_ms in self._released.items() if at_ms < now_ms - RELEASE_GRACE_MS]
        for key in keys:
            del self._released[key]
        if now_ms >= self._next_listing_ms:
            self._next_listing_ms = now_ms + ORPHAN_GRACE_MS
            bodies = self._namespace.large_bodies
            async for stored in bodies.store.list_async(bodies.folder):
                # Its date proves little: S3 gives the start of the upload, by its own clock.
                if stored.modified_ms < now_ms - ORPHAN_GRACE_MS:
                    listed_ms = self._namespace.clock.now_ms()
                    self._released.setdefault(stored.key, listed_ms + COMMIT_GRACE_MS)
        for start in range(0, len(keys), KEYS_PER_QUESTION):
            await self._delete_unused(keys[start : start + KEYS_PER_QUESTION])

    async def _delete_unused(self, keys: list[str]) -> None:
        namespace = self._namespace
        question = PayloadsInUse(keys, namespace.clock.now_ms() - RELEASE_GRACE_MS)
        answers = await namespace.ask(dict.fromkeys(range(len(namespace.ports)), question))
        unused = set(keys).difference(*answers.values())
        if len(answers) < len(namespace.ports) or (unused and await self._is_held()):
            self._released |= dict.fromkeys(unused, question.since_ms)
        else:
            for key in unused:
                await namespace.large_bodies.store.delete_async(key)

    async def _is_held(self) -> bool:
        bodies = self._namespace.large_bodies
        holds = [hold async for hold in bodies.store.list_async(holds_folder(bodies.folder))]
        return any(hold.modified_ms > self._namespace.clock.now_ms() - HOLD_MS for hold in holds)

    def _hear(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, PayloadsReleased):
                self._released |= dict.fromkeys(event.keys, self._namespace.clock.now_ms())
