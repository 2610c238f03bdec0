"""A `postgresql://` URL, read as libpq reads it. Each parameter is honoured, or refused by name.

The driver alone would send those that it does not know to the server, as settings.
No error quotes a value: it may be a password, or a part of one.
"""

import configparser
import os
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from random import shuffle
from urllib.parse import unquote, urlencode, urlsplit

CONNECT_TIMEOUT_S = 3.0

_MALFORMED = "The URL is malformed. Percent-encode @ / ? # in a password."
_TLS_VERSIONS = ("TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3")
_FILES = ("sslcert", "sslkey", "sslrootcert", "sslcrl")
# Each of these has the same meaning for the driver.
_PASSED_ON = (
    *("user", "password", "passfile", "dbname", "krbsrvname", "gsslib", *_FILES),
    *("sslmode", "sslpassword", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
)
_SOCKET_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}
_NUMBERS = ("connect_timeout", "keepalives", *_SOCKET_OPTIONS)
# The values that can be honoured. Most ask for what the driver does anyway.
_CHOICES = {
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "sslnegotiation": ("postgres", "direct"),
    "ssl_min_protocol_version": _TLS_VERSIONS,
    "ssl_max_protocol_version": _TLS_VERSIONS,
    "sslcertmode": ("allow",),
    "sslcompression": ("0",),
    "sslsni": ("1",),
    "channel_binding": ("prefer", "disable"),
    "gssencmode": ("prefer", "disable"),
    "gssdelegation": ("0",),
    "gsslib": ("gssapi", "sspi"),
    "client_encoding": ("UTF8", "UTF-8", "unicode", "auto"),
    "min_protocol_version": ("3.0",),
    "max_protocol_version": ("3.0", "3.2", "latest"),
    "replication": ("false", "off", "no", "0"),
    "target_session_attrs": ("any", "primary", "read-write"),
    "load_balance_hosts": ("disable", "random"),
}
_UNSUPPORTED = (
    *("require_auth", "requirepeer", "sslcrldir", "sslkeylogfile"),
    *("scram_client_key", "scram_server_key"),
    *("oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope"),
)
_KNOWN = {
    *(*_PASSED_ON, *_NUMBERS, *_CHOICES, *_UNSUPPORTED),
    *("host", "hostaddr", "port", "service", "options"),
    *("application_name", "fallback_application_name"),
}
_INSTEAD = {
    "channel_binding": " To be sure of the server, use sslmode=verify-full and sslrootcert.",
    "target_session_attrs": " Trunkline must write.",
}
# Otherwise a parameter's variable is PG and its name without underscores.
_VARIABLES = {
    "dbname": "PGDATABASE",
    "application_name": "PGAPPNAME",
    "connect_timeout": "PGCONNECT_TIMEOUT",
}
_WITHOUT_VARIABLE = ("keepalives", "tcp_", "fallback_", "sslpass", "sslkeylog", "repl", "scram")


@dataclass(frozen=True)
class Host:
    name: str | None  # or a socket's folder. None is the driver's default
    port: int | None


class Url:
    """Raises ValueError. What the URL leaves out comes from its service, then the environment."""

    def __init__(self, text: str) -> None:
        given = _parse(text.strip())
        environment = _from_environment()
        service = given.get("service") or environment.get("service")
        merged = environment | (_from_service(service) if service else {}) | given
        self._values = {name: _checked(name, value) for name, value in merged.items() if value}
        self._trust_system()
        self.named = _hosts(self._values)
        self.hosts = list(self.named)  # in the order to try them
        self.name = f"{','.join(map(_shown, self.hosts))}/{self._values.get('dbname', '')}"
        if self._values.get("load_balance_hosts") == "random":
            shuffle(self.hosts)

    def arguments(self, host: Host, settings: dict[str, str]) -> dict[str, object]:
        """For the driver's `connect`. The `settings` win over the URL's `options`."""
        values = self._values
        timeout_s = float(values.get("connect_timeout", CONNECT_TIMEOUT_S))
        name = values.get("application_name") or values.get("fallback_application_name")
        own = {"application_name": name or "trunkline", "options": values.get("options", "")}
        must_write = values.get("target_session_attrs") == "read-write"
        return {
            "dsn": "postgresql://?" + urlencode({n: values[n] for n in _PASSED_ON if n in values}),
            "host": host.name,
            "port": host.port,
            "timeout": timeout_s if timeout_s > 0 else None,
            "target_session_attrs": "read-write" if must_write else "primary",
            "server_settings": {name: value for name, value in own.items() if value} | settings,
        }

    def configure(self, connected: socket.socket) -> None:
        """As in libpq, an option that the system does not have has no effect."""
        if connected.family not in (socket.AF_INET, socket.AF_INET6):
            return
        keeps_alive = int(self._values.get("keepalives", 1)) != 0
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, keeps_alive)
        for name, option in _SOCKET_OPTIONS.items():
            if (value := int(self._values.get(name, 0))) > 0 and hasattr(socket, option):
                connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

    def missing_files(self) -> list[str]:
        """The parameters that name one."""
        return [n for n in _FILES if n in self._values and not os.path.isfile(self._values[n])]

    def _trust_system(self) -> None:
        if self._values.get("sslrootcert") != "system":
            return
        if self._values.setdefault("sslmode", "verify-full") != "verify-full":
            raise ValueError("sslrootcert=system needs sslmode=verify-full.")
        if (file := ssl.get_default_verify_paths().cafile) is None:
            raise ValueError("This system has no file of trusted authorities for sslrootcert.")
        self._values["sslrootcert"] = file


def _parse(text: str) -> dict[str, str]:
    scheme, _, rest = text.partition("://")
    if scheme.lower() not in ("postgresql", "postgres"):
        raise ValueError("A store's URL begins with postgresql://.")
    address, _, query = rest.partition("?")
    authority, _, database = address.partition("/")
    account, _, hosts = authority.rpartition("@")
    if "@" in account + database or "#" in text:
        raise ValueError(_MALFORMED)
    user, _, password = account.partition(":")
    names, ports = zip(*map(_split_host, hosts.split(",")), strict=True)
    parts = {"user": user, "password": password, "dbname": database}
    parts |= {"host": ",".join(names), "port": ",".join(ports) if any(ports) else ""}
    values = {name: unquote(value) for name, value in parts.items() if value}
    for pair in query.removesuffix("&").split("&") if query else ():
        name, equals, value = map(unquote, pair.partition("="))
        if (name, value) in (("ssl", "true"), ("requiressl", "1")):
            name, value = "sslmode", "require"
        if not equals or (name not in _KNOWN and "@" in query):
            raise ValueError(_MALFORMED)
        values[name] = value
    return values


def _split_host(text: str) -> tuple[str, str]:
    try:
        port = urlsplit(f"//{text}").port
    except ValueError:
        raise ValueError(_MALFORMED) from None
    name = text.removesuffix(":") if port is None else text.rpartition(":")[0]
    return name.strip("[]"), str(port or "")


def _variable(name: str) -> str:
    return _VARIABLES.get(name, "PG" + name.replace("_", "").upper())


def _from_environment() -> dict[str, str]:
    names = [name for name in sorted(_KNOWN) if not name.startswith(_WITHOUT_VARIABLE)]
    values = {name: os.environ.get(_variable(name), "") for name in names}
    return {name: value for name, value in values.items() if value}


def _from_service(service: str) -> dict[str, str]:
    files = [os.environ.get("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf")]
    if folder := os.environ.get("PGSYSCONFDIR"):
        files.append(str(Path(folder, "pg_service.conf")))
    for file in files:
        services = configparser.ConfigParser(interpolation=None, delimiters="=", strict=False)
        try:
            services.read(file, "utf-8-sig")
        except (configparser.Error, UnicodeDecodeError):
            raise ValueError(f"The service file {file} is malformed.") from None
        if services.has_section(service):
            return dict(services[service])
    raise ValueError(f"The service is not defined in {' or '.join(files)}.")


def _checked(name: str, value: str) -> str:
    is_inherited = os.environ.get(_variable(name)) == value
    where = f"{name} (from {_variable(name)})" if is_inherited else name
    if name not in _KNOWN:
        raise ValueError(
            f"{name!r} is not a connection parameter. Give a server's setting as "
            "options=-c%20NAME%3DVALUE."
        )
    if name in _UNSUPPORTED:
        raise ValueError(f"The parameter {where} is not supported.")
    if name in _NUMBERS and not (value.strip().removeprefix("-").isdecimal() and len(value) < 10):
        raise ValueError(f"The parameter {where} takes a whole number.")
    if name not in _CHOICES:
        return value
    for choice in _CHOICES[name]:
        if choice.lower() == value.lower():
            return choice
    choices = ", ".join(_CHOICES[name])
    raise ValueError(f"The parameter {where} can only be: {choices}.{_INSTEAD.get(name, '')}")


def _hosts(values: dict[str, str]) -> list[Host]:
    if "hostaddr" in values and values.get("host", values["hostaddr"]) != values["hostaddr"]:
        raise ValueError("The parameter hostaddr is not supported together with a host.")
    names = (values.get("hostaddr") or values.get("host", "")).split(",")
    ports = values.get("port", "").split(",")
    if len(ports) == 1:
        ports *= len(names)
    if len(ports) != len(names) or not all(map(_is_port, filter(None, ports))):
        raise ValueError("The parameter port takes one port, or one for each host.")
    pairs = zip(names, ports, strict=True)
    return [Host(name or None, int(port) if port else None) for name, port in pairs]


def _is_port(text: str) -> bool:
    return text.isdecimal() and 0 < int(text) < 65536


def _shown(host: Host) -> str:
    name = f"[{host.name}]" if ":" in (host.name or "") else host.name or ""
    return f"{name}:{host.port}" if host.port else name
