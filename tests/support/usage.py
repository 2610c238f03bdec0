"""What a running process uses of the machine, read from Linux's /proc."""

import os
import re
from contextlib import suppress
from pathlib import Path


def resident_mib(pid):
    return _status_mib(pid, "VmRSS")


def peak_memory_mib(pid):
    """The most that the process has had resident since it started."""
    return _status_mib(pid, "VmHWM")


def open_files(pid):
    """Sockets count too."""
    return len(os.listdir(f"/proc/{pid}/fd"))


def cpu_s(*pids):
    """The processor time of these processes and their children, living or ended."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(FileNotFoundError, ProcessLookupError):
            fields = stat.read_text().rpartition(")")[2].split()
            if int(stat.parent.name) in pids or int(fields[1]) in pids:
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def _status_mib(pid, field):
    return (
        int(re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
    )
