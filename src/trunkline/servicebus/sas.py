"""Shared access signatures: making, reading and checking the tokens, and making keys."""

import base64
import hmac
import re
import secrets
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote, unquote

from trunkline.servicebus.errors import BusError, Fault

PREFIX = "SharedAccessSignature "


def new_key() -> str:
    """256 random bits in base64, like Azure's keys."""
    return base64.b64encode(secrets.token_bytes(32)).decode()


def make_token(resource: str, key_name: str, key: str, expires_s: int) -> str:
    encoded = quote(resource, safe="")
    signature = quote(_sign(f"{encoded}\n{expires_s}", key), safe="")
    return f"{PREFIX}sr={encoded}&sig={signature}&se={expires_s}&skn={quote(key_name, safe='')}"


@dataclass(frozen=True)
class SasToken:
    resource: str
    key_name: str
    expires_ms: int
    signed_text: str
    signature: str = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = [part.partition("=") for part in text.removeprefix(PREFIX).strip().split("&")]
        fields = {name: value for name, _, value in parts}
        if not (
            text.startswith(PREFIX)
            and text.isprintable()
            and len(fields) == len(parts)
            and fields.keys() >= {"sr", "sig", "se", "skn"}
            and re.fullmatch(r"[0-9]{1,18}", fields["se"])
        ):
            raise BusError(
                Fault.UNAUTHORIZED,
                "The token is malformed. A shared access signature has sr, sig, se and skn, "
                "once each, with se in Unix seconds.",
            )
        return cls(
            resource=unquote(fields["sr"]),
            key_name=unquote(fields["skn"]),
            expires_ms=int(fields["se"]) * 1000,
            # Clients differ in how they escape, so the signature is over the text as it came.
            signed_text=f"{fields['sr']}\n{fields['se']}",
            signature=unquote(fields["sig"]),
        )

    def signed_by(self, key: str) -> bool:
        expected = _sign(self.signed_text, key)
        return bool(key) and hmac.compare_digest(expected.encode(), self.signature.encode())


def _sign(text: str, key: str) -> str:
    # The key looks like base64, but it is its text that signs.
    return base64.b64encode(hmac.digest(key.encode(), text.encode(), "sha256")).decode()
