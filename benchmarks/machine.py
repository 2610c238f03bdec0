"""What a figure depends on besides the broker: the hardware, and above all the disk. Linux only."""

import os
import platform
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

SYNCS = 200


def describe(folder: Path) -> dict[str, object]:
    lscpu = subprocess.check_output(["lscpu"], text=True, env=os.environ | {"LC_ALL": "C"})
    model = re.search(r"Model name:\s*(.+)", lscpu)
    return {
        "processor": f"{model[1] if model else 'unnamed'} ({platform.machine()})",
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(_mib(Path("/proc/meminfo"), "MemTotal") / 1024),
        "system": f"{platform.system()} {platform.release()}",
        "python": platform.python_version(),
        "fdatasync_median_ms": round(fdatasync_ms(folder), 3),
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


def peak_memory_mib(pid: int) -> float:
    """The most that the process has had resident since it started."""
    return _mib(Path(f"/proc/{pid}/status"), "VmHWM")


def cpu_s(*pids: int) -> float:
    """The processor time that these processes have used."""
    ticks = 0
    for pid in pids:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")


def slow_down_syncs(delay_ms: float, folder: Path) -> None:
    """For every process that is started from now on."""
    source, library = Path(__file__).with_name("slow_disk.c"), folder / "slow_disk.so"
    delay = f"-DDELAY_US={round(delay_ms * 1000)}"
    subprocess.run(["cc", "-shared", "-fPIC", delay, "-o", library, source], check=True)
    os.environ["LD_PRELOAD"] = str(library)


def _mib(file: Path, field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+) kB", file.read_text())[0]) / 1024
