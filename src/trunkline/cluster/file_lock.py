"""A lock on a file, which the system frees when its process ends, however that happens."""

import os
from pathlib import Path

from trunkline import platforms


class FileLock:
    def __init__(self, path: Path) -> None:
        """Makes the file if need be. From then on, nothing here waits for the disk."""
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def try_lock(self) -> bool:
        return platforms.try_lock(self.descriptor)

    def unlock(self) -> None:
        platforms.unlock(self.descriptor)

    def close(self) -> None:
        os.close(self.descriptor)
