import subprocess
import sys
from pathlib import Path

import pytest

PROCESSED = "processed 2000000 bytes, intact: True"


@pytest.mark.servers
@pytest.mark.parametrize(
    ("example", "lines"),
    [
        ("storage_queue", [PROCESSED, "set aside: PayloadMissing"]),
        ("event_hubs", [PROCESSED, PROCESSED]),
        ("service_bus", [PROCESSED]),
        ("kafka", [PROCESSED]),
    ],
)
def test_it_runs(example, lines):
    command = [sys.executable, "-m", f"examples.claims.{example}"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert printed.splitlines() == lines
