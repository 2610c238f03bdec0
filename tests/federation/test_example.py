"""The example of three regions runs."""

import subprocess
import sys

from tests.support.manual import ROOT
from tests.support.server import environment


def test_the_example_fails_over():
    command = [sys.executable, ROOT / "examples/regions/failover.py"]
    lines = subprocess.check_output(command, text=True, env=environment()).splitlines()
    assert lines[-4:] == [
        "eu bills: order 1, order 2",
        "eu is killed. Billing fails over to us.",
        "us bills: order 3, order 4, order 5",
        "us sees: price during the outage",
    ]
