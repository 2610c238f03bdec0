"""The receiving side: from a claim to a payload that has been verified to its last byte."""

import hmac
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from trunkline.claims import fields, streams
from trunkline.claims.claim import Claim
from trunkline.claims.errors import ClaimError, Reason
from trunkline.claims.event_log import EventLog
from trunkline.claims.foreign import Blob
from trunkline.claims.payload import Payload
from trunkline.claims.references import Reference, references_in, text_properties
from trunkline.claims.settings import Settings
from trunkline.claims.store import ClaimStore, payload_key
from trunkline.payloads import PayloadChanged, PayloadMissing, PayloadStore, StoreUnavailable


@dataclass(frozen=True, slots=True)
class Claimant:
    entity: str = ""  # the path that it receives from; empty for other transports
    deletes: bool = False  # each claimed payload, once its message is completed


_ANY_TRANSPORT = Claimant()


class CheckOut:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._events = EventLog(settings.event_log)

    def references(
        self, body: bytes, properties: Mapping[Any, Any] | None
    ) -> list[Reference] | None:
        """None for an ordinary message. It touches no store."""
        settings = self._settings
        found = references_in(
            body,
            text_properties(properties),
            settings.stores.attachments_url,
            foreign_too=settings.foreign_claims,
        )
        if settings.signing and not (found and all(map(self._is_signed, found))):
            raise ClaimError(Reason.BAD_SIGNATURE, "the message is not signed with a known key")
        return found

    def fetch(
        self, references: Iterable[Reference], consumer: Claimant = _ANY_TRANSPORT
    ) -> list[Payload]:
        """Leaves out what has been dealt with: a stale event, or what `consumer` has deleted."""
        payloads: list[Payload | None] = []
        versions: dict[str, list[Blob]] = {}
        for reference in references:
            if isinstance(reference, Claim):
                payloads.append(self._claimed(reference, consumer))
            else:
                versions.setdefault(reference.url, []).append(reference)
        payloads += (self._newest(each, consumer) for each in versions.values())
        return [payload for payload in payloads if payload]

    def finish(self, payloads: Iterable[Payload], consumer: Claimant = _ANY_TRANSPORT) -> None:
        """After the message's completion."""
        for origin in (payload.origin for payload in payloads):
            if isinstance(origin, Blob) and origin.e_tag:
                self._events.record(consumer.entity, origin, self._settings.now_ms())
            elif isinstance(origin, Claim) and origin.store and consumer.deletes:
                store = ClaimStore(self._settings.stores.named(origin.store))
                store.consume(origin.id, consumer.entity)

    def stored_bytes(self, claim: Claim) -> Iterator[bytes]:
        """As the sender wrote them. They are verified only once the stream has ended."""
        self._check_size(max(claim.size, claim.stored_size))
        if claim.store is None:
            chunks: Iterable[bytes] = [claim.data or b""]
        else:
            chunks = _read(self._settings.stores.named(claim.store), payload_key(claim.id))
        return streams.verified(chunks, claim.stored_size, claim.sha256)

    def _claimed(self, claim: Claim, consumer: Claimant) -> Payload | None:
        settings = self._settings
        chunks = self.stored_bytes(claim)
        if claim.encryption:
            chunks = streams.decrypt(chunks, self._payload_key(claim))
        if (claim.compression or claim.rest is not None) and (
            claim.size > settings.max_inflated_size
        ):
            raise ClaimError(
                Reason.TOO_LARGE,
                f"it would unpack to {claim.size} bytes; max_inflated_size is"
                f" {settings.max_inflated_size}",
            )
        if claim.compression:
            chunks = streams.decompress(chunks)
        try:
            payload = self._spool(streams.verified(chunks, claim.size))
        except ClaimError as error:
            if error.reason is Reason.MISSING and self._was_consumed(claim, consumer):
                return None
            raise
        if claim.rest is not None:
            payload = Payload.of(fields.restore(claim.rest, payload.read()))
        payload.origin = claim
        return payload

    def _was_consumed(self, claim: Claim, consumer: Claimant) -> bool:
        if claim.store is None or not consumer.deletes:
            return False
        store = ClaimStore(self._settings.stores.named(claim.store))
        return store.consumed_by(claim.id, consumer.entity)

    def _newest(self, versions: list[Blob], consumer: Claimant) -> Payload | None:
        """One message may announce several versions of a blob, of which one at most is there."""
        changed = False
        for blob in versions:
            try:
                if payload := self._announced(blob, consumer):
                    return payload
            except PayloadChanged:
                changed = True
        if changed:
            # It is not dropped: new metadata changes an Azure blob's tag too, with no new event.
            raise ClaimError(Reason.SUPERSEDED, f"{versions[0].url} has changed since this event")
        return None

    def _announced(self, blob: Blob, consumer: Claimant) -> Payload | None:
        store, key = self._settings.stores.holding(blob.url)
        blob = replace(blob, url=store.url_of(key))
        if blob.e_tag and self._events.is_stale(consumer.entity, blob):
            return None
        chunks = _read(store, key, blob.e_tag)
        if blob.size is not None:
            self._check_size(blob.size)
            chunks = streams.verified(chunks, blob.size)
        payload = self._spool(chunks)
        payload.origin = blob
        return payload

    def _spool(self, chunks: Iterable[bytes]) -> Payload:
        def bounded() -> Iterator[bytes]:
            size = 0
            for chunk in chunks:
                self._check_size(size := size + len(chunk))
                self._settings.on_progress(len(chunk))
                yield chunk

        try:
            return Payload.spool(bounded(), self._settings.spool_folder)
        except OSError as error:  # A full disk here is no more the message's fault than there.
            raise StoreUnavailable(f"cannot spool the payload: {error}") from error

    def _check_size(self, size: int) -> None:
        if (limit := self._settings.max_size) is not None and size > limit:
            raise ClaimError(Reason.TOO_LARGE, f"the payload is larger than max_size, {limit}")

    def _payload_key(self, claim: Claim) -> bytes:
        for key in self._settings.encrypting:
            if key.id == claim.key_id:
                return key.for_payload(claim.id)
        raise ClaimError(Reason.UNKNOWN_KEY, f"this side was not given the key {claim.key_id}")

    def _is_signed(self, reference: Reference) -> bool:
        return isinstance(reference, Claim) and any(
            hmac.compare_digest(key.mac(reference.signed_text()).hex(), reference.signature or "")
            for key in self._settings.signing
        )


def _read(store: PayloadStore, key: str, e_tag: str | None = None) -> Iterator[bytes]:
    try:
        yield from store.get(key, e_tag=e_tag)
    except PayloadMissing as error:
        raise ClaimError(Reason.MISSING, str(error)) from None
