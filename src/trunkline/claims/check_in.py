"""The sending side: from a payload to a claim that may be published."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from trunkline.claims import streams
from trunkline.claims.claim import AES_GCM, GZIP, MEMBER, Claim
from trunkline.claims.destinations import Destinations
from trunkline.claims.errors import ClaimError
from trunkline.claims.payload import Payload, read_head
from trunkline.claims.references import looks_like_a_claim
from trunkline.claims.settings import Settings
from trunkline.claims.store import ClaimStore, Lifetime
from trunkline.payloads import StoreUnavailable
from trunkline.servicebus import exact_json

_CLAIM_BYTES_MAX = 512  # without its data and its store's URL
_EXTENSIONS_REMEMBERED = 100_000


class CheckIn:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._extended_until: dict[str, int] = {}
        self._destinations: dict[str, Destinations] = {}

    @property
    def protects(self) -> bool:
        """Whether the options promise something for every body, however small."""
        settings = self._settings
        return bool(
            settings.always or settings.chosen_fields or settings.encrypting or settings.signing
        )

    def body_bytes_max(self, payload: Payload) -> int:
        """The most that this payload can take up in a message."""
        settings = self._settings
        if not (settings.when or self.protects or self._cannot_travel_plain(payload)):
            return payload.size
        claim_bytes = _CLAIM_BYTES_MAX + len(settings.stores.own.url)
        may_shrink = settings.compress or settings.chosen_fields
        if settings.always or (payload.size > settings.above and not may_shrink):
            return claim_bytes
        return claim_bytes + min(settings.above, payload.size * 3 // 2 + 64)

    def claim(self, payload: Payload, life: Lifetime, *, external: bool = False) -> Claim | None:
        """None if the body should be sent as it is. What a claim names is durably stored."""
        settings = self._settings
        if external or settings.always:
            return self._pack(payload, life, external=True)
        if settings.chosen_fields and (split := settings.chosen_fields.take(payload.read())):
            rest, taken = split
            fits = payload.size <= settings.above or len(exact_json.encode(rest)) <= settings.above
            if fits and isinstance(rest, dict) and MEMBER not in rest:
                return self._pack(Payload.of(taken), life, external=True, rest=rest)
            return self._pack(payload, life, external=True)
        sealed = settings.encrypting or settings.signing
        if sealed or self._cannot_travel_plain(payload):
            return self.wrap(payload, life)
        return None

    def wrap(self, payload: Payload, life: Lifetime) -> Claim:
        """A claim that holds the payload itself if that fits, and otherwise names it."""
        return self._pack(payload, life, external=False)

    def keep(self, claim: Claim, life: Lifetime) -> bool:
        """Extends the keep-until time once half its slack is used. False if the payload is gone."""
        settings, now_ms = self._settings, self._settings.now_ms()
        recorded_ms = max(claim.keep_until_ms or 0, self._extended_until.get(claim.id, 0))
        if claim.store is None or recorded_ms >= life.keep_until_ms(
            now_ms, settings.retention_ms, share=0.5
        ):
            return True
        keep_until_ms = life.keep_until_ms(now_ms, settings.retention_ms)
        if not ClaimStore(settings.stores.named(claim.store)).extend(claim.id, keep_until_ms):
            return False
        if len(self._extended_until) >= _EXTENSIONS_REMEMBERED:
            self._extended_until.clear()
        self._extended_until[claim.id] = keep_until_ms
        return True

    def address(self, claim: Claim, namespaces: Iterable[str]) -> None:
        """Records in the claim's store where it is about to be sent."""
        if claim.store is None:
            return
        if claim.store not in self._destinations:
            self._destinations[claim.store] = Destinations(self._settings.stores.named(claim.store))
        self._destinations[claim.store].record(namespaces)

    def _cannot_travel_plain(self, payload: Payload) -> bool:
        """Data that reads like a claim is wrapped in one, so that it arrives as it was sent."""
        return payload.size > self._settings.above or looks_like_a_claim(payload.read())

    def _pack(
        self,
        payload: Payload,
        life: Lifetime,
        *,
        external: bool,
        rest: dict[str, Any] | None = None,
    ) -> Claim:
        settings = self._settings
        claim_id = secrets.token_hex(16)
        key = next(iter(settings.encrypting), None)
        # A receiver with the same options would refuse to inflate more.
        compress = settings.compress and payload.size <= settings.max_inflated_size
        chunks = _unchanged(payload, settings.on_progress)
        if compress:
            chunks = streams.compress(chunks)
        if key:
            chunks = streams.encrypt(chunks, key.for_payload(claim_id))
        stored = streams.Digester(chunks)

        room = (settings.above - _CLAIM_BYTES_MAX) * 3 // 4  # Base64 adds a third.
        head, inline = (b"", False) if external else read_head(stored, room)
        keep_until_ms = life.keep_until_ms(settings.now_ms(), settings.retention_ms)
        if not inline:
            ClaimStore(settings.stores.own).put(claim_id, chain([head], stored), keep_until_ms)
        claim = Claim(
            id=claim_id,
            size=payload.size,
            stored_size=stored.size,
            sha256=stored.sha256,
            store=None if inline else settings.stores.own.url,
            data=head if inline else None,
            keep_until_ms=None if inline else keep_until_ms,
            compression=GZIP if compress else None,
            encryption=AES_GCM if key else None,
            key_id=key.id if key else None,
            rest=rest,
        )
        if not self.keep(claim, life):  # The upload may have outlasted a short retention.
            raise StoreUnavailable("the payload was swept during its upload: raise the retention")
        if signer := next(iter(settings.signing), None):
            return replace(claim, signature=signer.mac(claim.signed_text()).hex())
        return claim


def _unchanged(payload: Payload, on_progress: Callable[[int], object]) -> Iterator[bytes]:
    try:
        for chunk in streams.verified(payload.chunks(), payload.size):
            on_progress(len(chunk))
            yield chunk
    except ClaimError:
        raise ValueError("the file changed its size while it was being sent") from None
