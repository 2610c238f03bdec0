"""The limits for each client address: its connections, and its failed sign-ins."""

import ipaddress
import time
from collections import Counter

from trunkline.gateway.memory.limits import MemoryLimits
from trunkline.servicebus.errors import BusError, Fault

_FAILING_ADDRESSES_MAX = 10_000


class Addresses:
    def __init__(self, limits: MemoryLimits) -> None:
        self._limits = limits
        self._connections: Counter[str] = Counter()
        self._failures: dict[str, int] = {}
        self._failures_since_s = 0.0

    def add(self, ip_address: str) -> str:
        """Counts a connection, and returns the address that it is counted under."""
        address = _network_of(ip_address)
        self._connections[address] += 1
        return address

    def remove(self, address: str) -> None:
        self._connections[address] -= 1
        if self._connections[address] <= 0:
            del self._connections[address]

    def connections(self, address: str) -> int:
        return self._connections[address]

    def check(self, address: str) -> None:
        limit = self._limits.connections_per_address
        if self.connections(address) > limit:
            raise BusError(Fault.QUOTA, f"An address may have {limit} connections.")

    def note_failure(self, address: str) -> bool:
        """Returns whether the address is past its limit."""
        now_s = time.monotonic()
        if now_s - self._failures_since_s >= 60 or len(self._failures) > _FAILING_ADDRESSES_MAX:
            self._failures, self._failures_since_s = {}, now_s
        self._failures[address] = self._failures.get(address, 0) + 1
        return self._failures[address] > self._limits.failed_sign_ins_per_minute


def _network_of(ip_address: str) -> str:
    """One IPv6 host can use a whole /64."""
    if ":" not in ip_address:
        return ip_address
    ip = ipaddress.IPv6Address(ip_address)
    return str(ip.ipv4_mapped or ipaddress.IPv6Network((int(ip), 64), strict=False))
