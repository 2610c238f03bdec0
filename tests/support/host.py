"""What a server that a test starts needs from this machine."""

import contextlib
import os
import socket
from pathlib import Path


def cache_folder(name):
    """Where `.ci/install/NAME.sh` puts its downloads."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "trunkline", name)


def free_ports(count):
    """Different loopback ports that nothing listens on just now."""
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]
