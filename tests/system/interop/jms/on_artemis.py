"""Checks the standard scenarios themselves, against another provider:

python -m tests.system.interop.jms.on_artemis
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.artemis import Artemis
from tests.system.interop.jms.jvm import STANDARD, Jvm


def main():
    failures = 0
    with (
        tempfile.TemporaryDirectory() as folder,
        Artemis(Path(folder, "artemis"), ["unused"]) as artemis,
        Jvm(Path(folder)) as jvm,
    ):
        url = f"amqp://127.0.0.1:{artemis.port}"
        for each in STANDARD:
            try:
                jvm.play(f"Standard.{each}", each, url, url, True, artemis.user, artemis.password)
                print("passed", each)
            except AssertionError as error:
                failures += 1
                print("FAILED", each, error)
    return failures


if __name__ == "__main__":
    sys.exit(main())
