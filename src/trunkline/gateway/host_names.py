"""The names by which clients call a server."""

import ipaddress
import re

LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")
_DNS_NAME = re.compile(r"(?=.{1,253}$)(?!-)[a-z0-9_-]{1,63}(\.(?!-)[a-z0-9_-]{1,63})*")


def certificate_name(text: str) -> str:
    """A host name or IP address as a certificate spells it. Raises ValueError for any other."""
    try:
        return str(ipaddress.ip_address(text.strip("[]")))
    except ValueError:
        name = text.lower().removesuffix(".")
    if not _DNS_NAME.fullmatch(name):
        raise ValueError(
            f"{text!r} is not a host name or an IP address. Give no scheme, port or wildcard."
        )
    return name
