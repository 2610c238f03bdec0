"""Runs the live tests of Microsoft's Python SDK against a throwaway server.

python -m tests.sdk_suite SUITE_FOLDER [the suite's own options, such as --group data]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.server import Server


def main(suite, *options):
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder, "data")) as server:
        target = ["--connection-string", server.connection_string, "--ca-file", server.ca_file]
        status = subprocess.call([sys.executable, Path(suite, "run"), *target, *options])
        if status:
            print("The end of the server's log:", *server.log().splitlines()[-100:], sep="\n")
        return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
