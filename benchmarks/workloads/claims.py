"""Sends a large file through the claim check, against the time it takes to copy and hash it.

Each step is a process of its own, so that its peak memory is known. Times include starting Python.
The copy is synced, like the stored payload and the receiver's file.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.trial import Figures, Trial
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


def claims(trial: Trial) -> Figures:
    """A 2 GiB file through the claim check, beside copying and hashing it."""
    with trial.scratch() as folder:
        steps = measure(folder, trial.count)
    return {
        name: {"seconds": seconds, "speed, as a ratio": steps[BASELINE][0] / seconds, "peak MB": mb}
        for name, (seconds, mb) in steps.items()
    }


def measure(folder: Path, size_mb: int) -> dict[str, tuple[float, float]]:
    """Each step's seconds and peak memory."""
    block = os.urandom(1 << 20)
    with (folder / "original").open("wb") as file:
        file.writelines(number.to_bytes(8) + block[8:] for number in range(size_mb))
        os.fsync(file.fileno())
    expected, copy = digest(folder / "original"), folder / "copy"
    steps = {}
    with Server(folder / "data") as server:
        server.admin().create_queue("files")
        env = environment(
            TRUNKLINE_CONNECTION_STRING=server.connection_string, TRUNKLINE_CLAIM_STORE="store"
        )
        for name, command in STEPS.items():
            steps[name] = run(command, folder, env)
            if name.endswith("send"):
                continue
            if digest(copy) != expected:
                raise RuntimeError(f"{name} gave other bytes than were sent")
            for used in (copy, *folder.glob("store/claims/*/payload")):
                used.unlink()
    return steps
