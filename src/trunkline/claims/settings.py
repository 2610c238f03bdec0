"""The options of a claim check, and the stores that it may touch."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any

from trunkline.claims.errors import ClaimError, Reason
from trunkline.claims.fields import ChosenFields
from trunkline.claims.keys import Keys, key_ring
from trunkline.payloads import PayloadStore, StoreLike, open_store

# The Standard tier's 256 KiB, less the 64 KiB that a message's properties may take.
ABOVE_BYTES = 192 * 1024
INFLATED_BYTES_MAX = 1024**3


class Settings:
    """docs/reference/claim-check.md explains each option."""

    def __init__(
        self,
        store: StoreLike,
        *,
        store_options: Mapping[str, Any] | None = None,
        other_stores: Iterable[StoreLike] | Mapping[str, StoreLike] = (),
        above: int = ABOVE_BYTES,
        always: bool = False,
        when: Callable[[Any], object] | None = None,
        fields: str | Iterable[str] = (),
        compress: bool = False,
        encryption_keys: Keys = None,
        signing_keys: Keys = None,
        retention: timedelta | None = None,
        max_size: int | None = None,
        max_inflated_size: int = INFLATED_BYTES_MAX,
        spool_folder: str | os.PathLike[str] | None = None,
        foreign_claims: bool = True,
        event_log: str | os.PathLike[str] | None = None,
        on_progress: Callable[[int], object] = lambda _: None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        if min(above, max_inflated_size, max_size or 0) < 0:
            raise ValueError("above, max_size and max_inflated_size cannot be negative")
        if retention is not None and retention <= timedelta(0):
            raise ValueError("retention must be longer than zero")
        if spool_folder is not None and not os.path.isdir(spool_folder):
            raise ValueError(f"spool_folder {spool_folder} is not a folder")
        self.stores = Stores(open_store(store, **store_options or {}), other_stores)
        self.above = above
        self.always = always
        self.when = when
        self.fields = ChosenFields(fields)
        self.compress = compress
        self.encryption_keys = key_ring(encryption_keys)
        self.signing_keys = key_ring(signing_keys)
        self.retention_ms = None if retention is None else retention // timedelta(milliseconds=1)
        self.max_size = max_size
        self.max_inflated_size = max_inflated_size
        self.spool_folder = spool_folder
        self.foreign_claims = foreign_claims
        self.event_log = event_log
        self.on_progress = on_progress
        self._clock = clock

    def now_ms(self) -> int:
        return int(self._clock() * 1000)


class Stores:
    """A URL in a message only ever picks among these. It is never opened."""

    def __init__(
        self, own: PayloadStore, others: Iterable[StoreLike] | Mapping[str, StoreLike]
    ) -> None:
        self.own = own
        if isinstance(others, Mapping):
            named = {url.rstrip("/"): open_store(other) for url, other in others.items()}
        else:
            listed = [others] if isinstance(others, str) else others
            named = {store.url: store for store in map(open_store, listed)}
        self._by_url = {own.url: own, **named}

    @property
    def attachments_url(self) -> str:
        """AttachmentPlugin names only a blob. Its container is `attachments` by default."""
        return next((url for url in self._by_url if url.endswith("/attachments")), self.own.url)

    def named(self, url: str) -> PayloadStore:
        if url not in self._by_url:
            raise _unknown(url)
        return self._by_url[url]

    def holding(self, url: str) -> tuple[PayloadStore, str]:
        """The store that an object's URL lies in, and its key there."""
        for name, store in self._by_url.items():
            here = store.url + url.removeprefix(name) if url.startswith(name + "/") else url
            if (key := store.key_at(here)) is not None:
                return store, key
        raise _unknown(url)


def _unknown(url: str) -> ClaimError:
    shown = url.partition("?")[0]
    return ClaimError(Reason.UNKNOWN_STORE, f"{shown!r} is not in a store that this side was given")
