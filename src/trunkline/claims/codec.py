"""Claim check for any transport: bytes in, bytes out."""

import base64
import contextlib
from collections.abc import Mapping
from typing import Any

from trunkline.claims.check_in import CheckIn
from trunkline.claims.check_out import CheckOut
from trunkline.claims.errors import ClaimError, Reason
from trunkline.claims.payload import Payload, PayloadLike
from trunkline.claims.settings import Settings
from trunkline.claims.store import Lifetime
from trunkline.payloads import StoreLike


class ClaimCodec:
    """Takes the options of `Settings`. Its methods block, and may be called from any thread."""

    def __init__(self, store: StoreLike, **options: Any) -> None:
        self.settings = Settings(store=store, **options)
        self.sending = CheckIn(self.settings)
        self.receiving = CheckOut(self.settings)

    def check_in(self, source: PayloadLike) -> bytes:
        """Stores bytes or a file as the options say, and returns the claim to publish."""
        payload, when = Payload.of(source), self.settings.when
        claim = self.sending.claim(payload, Lifetime(), external=bool(when and when(source)))
        return (claim or self.sending.wrap(payload, Lifetime())).to_body()

    def check_out(
        self, body: bytes | str, properties: Mapping[Any, Any] | None = None
    ) -> list[Payload]:
        """The verified payloads of a claim or event: none if the event is stale or premature.

        Raises ClaimError if the message should be set aside, and StoreUnavailable if it should be
        tried again.
        """
        data = body.encode() if isinstance(body, str) else body
        with contextlib.suppress(ValueError):  # Storage Queues carry Base64, which JSON never is.
            data = base64.b64decode(data, validate=True)
        references = self.receiving.references(data, properties)
        if references is None:
            raise ClaimError(Reason.MALFORMED, "the message is neither a claim nor a blob's event")
        return self.receiving.fetch(references)

    def done(self, payloads: list[Payload]) -> None:
        """Notes that these were handled, so that a repeated or older event yields nothing."""
        self.receiving.finish(payloads)
