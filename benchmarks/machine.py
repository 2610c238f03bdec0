"""What a figure depends on besides the broker: the hardware, and above all the disk. Linux only."""

import os
import platform
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

SYNCS = 200


def describe(folder: Path) -> dict[str, str]:
    lscpu = subprocess.check_output(["lscpu"], text=True, env=os.environ | {"LC_ALL": "C"})
    model = re.search(r"Model name:\s*(.+)", lscpu)
    processor = f"{model[1] if model else 'unnamed'} ({platform.machine()})"
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return {
        "machine": f"{processor}, {len(os.sched_getaffinity(0))} cores, {memory_gib:.0f} GiB",
        "median sync": f"{fdatasync_ms(folder):.2f} ms",
        "system": f"{platform.system()} {platform.release()}, Python {platform.python_version()}",
    }


def fdatasync_ms(folder: Path) -> float:
    """The median time to sync 4 KiB appended to a file in `folder`."""
    times_s = []
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        for _ in range(SYNCS):
            file.write(os.urandom(4096))
            began = time.perf_counter()
            os.fdatasync(file)
            times_s.append(time.perf_counter() - began)
    return statistics.median(times_s) * 1000


@contextmanager
def slower_syncs(delay_ms: float) -> Iterator[None]:
    """For every process that is started within the block."""
    if not delay_ms:
        yield
        return
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("slow_disk.c"), Path(folder, "slow_disk.so")
        delay = f"-DDELAY_US={round(delay_ms * 1000)}"
        subprocess.run(["cc", "-shared", "-fPIC", delay, "-o", library, source], check=True)
        with mock.patch.dict(os.environ, LD_PRELOAD=str(library)):
            yield
