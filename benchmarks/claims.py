"""Sends a large file through the claim check, against the time it takes to copy and hash it.

    python -m benchmarks.claims --size-mb 2048

Each step is a process of its own, so that its peak memory is known. Times include starting Python.
The copy is synced, like the stored payload and the receiver's file.
"""

import argparse
import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.support.server import TRUNKLINE, Server, environment

COPY = """
import hashlib, os
digest = hashlib.sha256()
with open("original", "rb") as source, open("copy", "wb") as target:
    while chunk := source.read(1 << 20):
        digest.update(chunk)
        target.write(chunk)
    target.flush()
    os.fsync(target.fileno())
"""
_CONNECT = """
import os
from azure.servicebus import ServiceBusClient
from trunkline.client import ClaimCheck, FileMessage
client = ServiceBusClient.from_connection_string(os.environ["TRUNKLINE_CONNECTION_STRING"])
claims = ClaimCheck("store", spool_folder=".")
"""
SEND = f"""{_CONNECT}
with claims.sender(client.get_queue_sender("files")) as sender:
    sender.send_messages(FileMessage("original"))
"""
RECEIVE = f"""{_CONNECT}
with claims.receiver(client.get_queue_receiver("files")) as receiver:
    message = next(receiver)
    message.payload.save("copy")
    receiver.complete_message(message)
"""
# A process's recorded peak starts at its parent's, so the parent has to be a small one.
LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
BASELINE = "copy and hash"
STEPS = {
    BASELINE: [sys.executable, "-c", COPY],
    "library send": [sys.executable, "-c", SEND],
    "library receive": [sys.executable, "-c", RECEIVE],
    "trunkline send": [*TRUNKLINE, "send", "files", "--file", "original"],
    "trunkline receive": [*TRUNKLINE, "receive", "files", "--file", "copy"],
}


def run(command: list[str], folder: Path, env: dict[str, str]) -> tuple[float, float]:
    """Seconds, and the peak resident memory in MB."""
    launch = [sys.executable, "-c", LAUNCHER, *command]
    seconds, peak = subprocess.check_output(launch, cwd=folder, env=env).split()
    return float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6


def digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def measure(folder: Path, size_mb: int, rounds: int) -> dict[str, tuple[float, float]]:
    """Each step's median seconds and greatest peak memory."""
    block = os.urandom(1 << 20)
    with (folder / "original").open("wb") as file:
        file.writelines(number.to_bytes(8) + block[8:] for number in range(size_mb))
        os.fsync(file.fileno())
    expected, copy = digest(folder / "original"), folder / "copy"
    runs = defaultdict(list)
    with Server(folder / "data") as server:
        server.admin().create_queue("files")
        env = environment(
            TRUNKLINE_CONNECTION_STRING=server.connection_string, TRUNKLINE_CLAIM_STORE="store"
        )
        for _ in range(rounds):
            for name, command in STEPS.items():
                runs[name].append(run(command, folder, env))
                if name.endswith("send"):
                    continue
                if digest(copy) != expected:
                    raise RuntimeError(f"{name} gave other bytes than were sent")
                for used in (copy, *folder.glob("store/claims/*/payload")):
                    used.unlink()
    return {
        name: (statistics.median(s for s, _ in figures), max(mb for _, mb in figures))
        for name, figures in runs.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size-mb", type=int, default=2048, help="MiB; default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--folder", help="on the disk to be measured")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder, prefix="benchmark-") as folder:
        figures = measure(Path(folder), options.size_mb, options.rounds)
    print(f"{'':18}{'seconds':>9}{'MiB/s':>8}{'speed ratio':>13}{'peak MB':>9}")
    for name, (seconds, peak_mb) in figures.items():
        rate, ratio = options.size_mb / seconds, figures[BASELINE][0] / seconds
        print(f"{name:18}{seconds:9.2f}{rate:8.0f}{ratio:13.2f}{peak_mb:9.0f}")


if __name__ == "__main__":
    main()
