"""Connection strings: where a namespace is, and the key or token that opens it."""

import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.sas import make_token

ROOT_KEY_NAME = "RootManageSharedAccessKey"
AMQP_PORT = 5672
AMQPS_PORT = 5671

# urlsplit also lets by a user, spaces, and text around the brackets of an IPv6 address.
_HOST_AND_PORT = re.compile(r"[^ @\[\]]+|\[[^ @\[\]]+\](:[0-9]*)?")


@dataclass(frozen=True)
class ConnectionString:
    host: str
    port: int | None = None
    key_name: str | None = None
    key: str | None = field(default=None, repr=False)
    signature: str | None = field(default=None, repr=False)  # a ready token, in place of a key
    entity_path: str | None = None
    plain_text: bool = False  # UseDevelopmentEmulator=true

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises BusError. Its text never quotes the string, which holds a secret."""
        fields = {}
        for part in filter(str.strip, text.split(";")):
            name, equals, value = part.partition("=")
            if not equals:
                raise _invalid("each part must have the form Name=value")
            if not value.strip().isprintable():
                raise _invalid("a value has a character that cannot be printed")
            fields[name.strip().lower()] = value.strip()
        endpoint = fields.get("endpoint", "")
        try:
            url = urlsplit(endpoint if "://" in endpoint else f"sb://{endpoint}")
            host, port = url.hostname, url.port
        except ValueError:
            raise _invalid("its Endpoint must have the form sb://host[:port]") from None
        if not host or not _HOST_AND_PORT.fullmatch(url.netloc):
            raise _invalid("it needs Endpoint=sb://host[:port]")
        parsed = cls(
            host,
            port,
            key_name=fields.get("sharedaccesskeyname") or None,
            key=fields.get("sharedaccesskey") or None,
            signature=fields.get("sharedaccesssignature") or None,
            entity_path=fields.get("entitypath") or None,
            plain_text=fields.get("usedevelopmentemulator", "").lower() == "true",
        )
        if bool(parsed.key_name) != bool(parsed.key) or bool(parsed.key) == bool(parsed.signature):
            raise _invalid(
                "it needs either SharedAccessKeyName and SharedAccessKey, or SharedAccessSignature"
            )
        return parsed

    @property
    def netloc(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @property
    def amqp_port(self) -> int:
        return self.port or (AMQP_PORT if self.plain_text else AMQPS_PORT)

    @property
    def http_url(self) -> str:
        """Where the administration API is, with no trailing slash."""
        if self.plain_text:
            return f"http://{self.netloc}" + ("" if self.port else f":{AMQP_PORT}")
        return f"https://{self.netloc}"

    def token(self, path: str, expires_s: int) -> str:
        """A SAS token for `path` (empty for the whole namespace) that ends at a Unix time."""
        if self.key_name and self.key:
            return make_token(f"sb://{self.netloc}/{path}", self.key_name, self.key, expires_s)
        if self.signature:
            return self.signature
        raise _invalid("it has neither a key nor a signature")

    def text(self) -> str:
        """The string itself, secret included."""
        fields = {
            "Endpoint": f"sb://{self.netloc}",
            "SharedAccessKeyName": self.key_name,
            "SharedAccessKey": self.key,
            "SharedAccessSignature": self.signature,
            "EntityPath": self.entity_path,
            "UseDevelopmentEmulator": "true" if self.plain_text else None,
        }
        return ";".join(f"{name}={value}" for name, value in fields.items() if value)


def _invalid(reason: str) -> BusError:
    return BusError(Fault.ARGUMENT, f"The connection string is not valid: {reason}.")
