"""What a server takes for itself before it opens anything: its data folder and its ports."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from trunkline.server.config.settings import Settings
from trunkline.server.folder import DataFolder, data_folder
from trunkline.server.listening import listening_addresses, open_ports
from trunkline.server.modes import Mode


class Premises(NamedTuple):
    folder: Path
    addresses: list[str]
    sockets: list[socket.socket]


@contextmanager
def take_premises(settings: Settings, mode: Mode) -> Iterator[Premises]:
    addresses = listening_addresses(settings.host)
    with ExitStack() as exits:
        folder = exits.enter_context(DataFolder(data_folder(settings.data)))
        sockets = [exits.enter_context(each) for each in open_ports(addresses, settings, mode)]
        mode.claim(folder)
        yield Premises(folder.path, addresses, sockets)
