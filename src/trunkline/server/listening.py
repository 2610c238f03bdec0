"""Where a server listens for clients, and the names by which they will call it."""

import errno
import ipaddress
import logging
import socket
from contextlib import suppress

from trunkline import platforms
from trunkline.gateway.listener import is_loopback
from trunkline.gateway.ports import addresses_for, open_port
from trunkline.server.certificates import checked_names
from trunkline.server.config.settings import Settings
from trunkline.server.errors import UserError
from trunkline.server.modes import Mode
from trunkline.servicebus.connection_string import AMQP_PORT, AMQPS_PORT

_log = logging.getLogger(__name__)


def listening_addresses(host: str | None) -> list[str]:
    try:
        return addresses_for(host)
    except (socket.gaierror, UnicodeError):
        raise UserError(f"--host {host} is not an address of this machine.") from None


def open_ports(addresses: list[str], settings: Settings, mode: Mode) -> list[socket.socket]:
    reachable = not all(map(is_loopback, addresses))
    ports = settings.ports or ((AMQP_PORT, AMQPS_PORT) if reachable else (AMQP_PORT,))
    sockets: list[socket.socket] = []
    # Microsoft's JMS library dials 5671, whatever port a connection string names.
    for_jms = [] if settings.ports or reachable else [AMQPS_PORT]
    for port in dict.fromkeys([*ports, *mode.extra_ports, *for_jms]):
        try:
            sockets += open_port(addresses, port)
        except OSError as error:
            if port in for_jms or (settings.ports and port not in settings.ports):
                # Whoever chooses ports may be running several emulators side by side.
                _log.warning("port.skipped", extra={"port": port, "reason": error.strerror})
                continue
            for each in sockets:
                each.close()
            raise UserError(_why_not(error, port, settings.host, "--port")) from None
    if (last := settings.resource_manager_port) is not None:
        try:
            sockets += open_port(addresses, last)
        except OSError as error:
            for each in sockets:
                each.close()
            option = "--resource-manager-port"
            raise UserError(_why_not(error, last, settings.host, option)) from None
    return sockets


def by_purpose(
    sockets: list[socket.socket], settings: Settings
) -> tuple[list[socket.socket], list[socket.socket]]:
    """What `open_ports` gave: those for messages, and those of Resource Manager."""
    ports = [each.getsockname()[1] for each in sockets]
    first = len(ports) if settings.resource_manager_port is None else ports.index(ports[-1])
    return sockets[:first], sockets[first:]


def _why_not(error: OSError, port: int, host: str | None, option: str) -> str:
    if error.errno == errno.EADDRINUSE:
        return f"Port {port} is in use. Stop what listens there, or choose another with {option}."
    if error.errno == errno.EADDRNOTAVAIL:
        return f"--host {host} is not an address of this machine."
    return f"Cannot listen on port {port}: {platforms.reason(error)}."


def implied_names(host: str | None, addresses: list[str]) -> list[str]:
    """What clients will probably call a server that was given no --hostname."""
    names = [each for each in addresses if not ipaddress.ip_address(each).is_unspecified]
    if host and host not in addresses:
        names.append(host)
    if not all(map(is_loopback, addresses)):
        names.append(socket.gethostname())
    usable = []
    for name in names:
        with suppress(UserError):
            usable += checked_names([name])
    return usable
