"""Building Trunkline as a user would."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support import server
from tests.support.host import cache_folder

ROOT = Path(__file__).parents[3]
TOOLS = cache_folder("packaging")
UV = [TOOLS / "oldest/bin/uv", "--quiet", "--system-certs", "--no-config"]


def run(*command, **variables):
    done = subprocess.run(
        command, env=server.environment(**variables), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_wheel(source, folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, source)
    (wheel,) = folder.glob("*.whl")
    return wheel


def compiled_wheel(folder):
    """The wheel that CI has already built, if it names one."""
    return os.environ.get("TRUNKLINE_WHEEL") or build_wheel(ROOT, folder)
