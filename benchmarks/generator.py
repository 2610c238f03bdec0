"""Drives amqp-load, a broker-neutral AMQP 1.0 generator that also checks what it gets back."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.brokers import Broker

BODY_BYTES = 1024
TIME_LIMIT_S = 1800


@dataclass(frozen=True)
class Generator:
    program: Path
    body_bytes: int = BODY_BYTES

    def run(self, broker: Broker, queue: str, **options: int | str) -> dict[str, Any]:
        """Its report on one run. A lost, repeated or damaged message is an error, not a figure."""
        settings = {
            "address": broker.address(queue),
            "port": broker.port,
            "user": broker.user,
            "password": broker.password,
            "pid": broker.pid,
            "size": self.body_bytes,
            "time_limit": TIME_LIMIT_S,
            **options,
        }
        command = [str(self.program)]
        for name, value in settings.items():
            command += [f"--{name.replace('_', '-')}", str(value)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{queue} failed on {broker.name}: {done.stdout}{done.stderr}")
        return json.loads(done.stdout)
