"""The tokens that a key gets when it signs in as a client id and secret.

Each is a JWT, because clients read its claims. It is signed with the secret that signed in, so the
server keeps nothing: any node can verify it, and it ends when that secret does.
"""

import base64
import hmac
import json
import uuid
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

LIFE_S = 3600
_CHARS_MAX = 2048  # more than the longest names need. A connection keeps some of the claims
_EXPIRY_MAX_S = 253_402_300_799  # the end of the year 9999

# The only header, so a token never chooses how it is verified.
_HEADER = b'{"alg":"HS256","typ":"JWT","kid":"trunkline-key"}'
# A shared access signature always signs a line break, so none can be made to reveal the result.
_PURPOSE = b"Trunkline's token for a key"


class Audience(StrEnum):
    MESSAGING = "https://servicebus.azure.net"
    RESOURCE_MANAGER = "https://management.azure.com"
    GRAPH = "https://graph.microsoft.com"  # Terraform asks for one. It opens nothing


@dataclass(frozen=True)
class KeyToken:
    key_name: str
    entity: str  # whose key it is; empty for the namespace's
    audience: str
    tenant: str  # as the client named it. Any will do
    expires_s: int

    @classmethod
    def claimed_by(cls, token: str) -> Self | None:
        """What it says, unverified. None if it is not of this kind."""
        header, _, rest = token.partition(".")
        if header != _encoded(_HEADER) or len(token) > _CHARS_MAX:
            return None
        try:
            claims = json.loads(base64.urlsafe_b64decode(rest.partition(".")[0] + "=="))
            texts = [claims[name] for name in ("appid", "entity", "aud", "tid")]
            name, entity, audience, tenant = map(str, texts)
            return cls(name, entity, audience, tenant, min(int(claims["exp"]), _EXPIRY_MAX_S))
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
            return None

    def signed(self, secret: str) -> str:
        holder = str(uuid.uuid5(uuid.NAMESPACE_URL, f"trunkline:{self.entity}#{self.key_name}"))
        claims = {
            "iss": "trunkline",
            "aud": self.audience,
            "iat": self.expires_s - LIFE_S,
            "exp": self.expires_s,
            "tid": self.tenant,
            "appid": self.key_name,
            "entity": self.entity,
            "sub": holder,
            "oid": holder,  # without it, Terraform asks Microsoft Graph who it is
        }
        text = f"{_encoded(_HEADER)}.{_encoded(json.dumps(claims).encode())}"
        return f"{text}.{_signature(text, secret)}"

    @staticmethod
    def verifies(token: str, secret: str) -> bool:
        text, _, signature = token.rpartition(".")
        return token.isascii() and hmac.compare_digest(signature, _signature(text, secret))


def _signature(text: str, secret: str) -> str:
    key = hmac.digest(secret.encode(), _PURPOSE, "sha256")
    return _encoded(hmac.digest(key, text.encode(), "sha256"))


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
