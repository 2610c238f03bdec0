"""Bodies as compact JWE (RFC 7516) under a shared AES-GCM key, which most languages can write."""

import base64
import json
import os
from collections.abc import Sequence
from typing import Annotated

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import BeforeValidator, Field

from trunkline.federation.errors import Rejected
from trunkline.federation.message import Message
from trunkline.federation.settings import OneOrMore
from trunkline.federation.steps import Step

_TAG_BYTES = 16


def _encode(raw: bytes) -> bytes:
    return base64.urlsafe_b64encode(raw).rstrip(b"=")


def _decode(text: bytes) -> bytes:
    return base64.urlsafe_b64decode(text + b"==")


def _key(text: object) -> bytes:
    key = _decode(str(text).encode())
    if len(key) not in (16, 24, 32):
        raise ValueError("must be 16, 24 or 32 bytes in Base64, as from `openssl rand -base64 32`")
    return key


Key = Annotated[bytes, BeforeValidator(_key)]


class Encrypt(Step):
    passes_again = True

    encrypt: Key = Field(repr=False)
    key_id: str | None = None

    async def apply(self, message: Message) -> Sequence[Message]:
        fields = {
            "alg": "dir",
            "enc": f"A{len(self.encrypt) * 8}GCM",
            "kid": self.key_id,
            "cty": message.content_type,
        }
        header = _encode(json.dumps({k: v for k, v in fields.items() if v}).encode())
        nonce = os.urandom(12)
        sealed = AESGCM(self.encrypt).encrypt(nonce, message.body, header)
        parts = (b"", nonce, sealed[:-_TAG_BYTES], sealed[-_TAG_BYTES:])
        message.body = b".".join([header, *map(_encode, parts)])
        message.content_type = "application/jose"
        return [message]


class Decrypt(Step):
    """Several keys are tried in turn, so that senders can change keys at their own pace."""

    decrypt: Annotated[list[Key], OneOrMore] = Field(min_length=1, repr=False)

    async def apply(self, message: Message) -> Sequence[Message]:
        try:
            header, _, nonce, text, tag = message.body.strip().split(b".")
            fields = json.loads(_decode(header))
            if fields["alg"] != "dir" or not fields["enc"].endswith("GCM") or "zip" in fields:
                raise Rejected("DecryptionFailed", "Only uncompressed dir with AES-GCM is read.")
            message.body = self._open(_decode(nonce), _decode(text) + _decode(tag), header)
            media_type = fields.get("cty")
            # RFC 7515, 4.1.10: a type with no slash is short for one under application/.
            short = media_type and "/" not in media_type
            message.content_type = f"application/{media_type}" if short else media_type
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Rejected("DecryptionFailed", "The body is not a compact JWE.") from None
        return [message]

    def _open(self, nonce: bytes, sealed: bytes, header: bytes) -> bytes:
        for key in self.decrypt:
            try:
                return AESGCM(key).decrypt(nonce, sealed, header)
            except InvalidTag:
                continue
        raise Rejected("DecryptionFailed", "No key fits, or the body was altered.")
