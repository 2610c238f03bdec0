"""Runs the live tests of Microsoft's Python SDK against a throwaway server.

python -m tests.sdk_suite SUITE_FOLDER [--cluster] [the suite's own options, such as --group data]

With --cluster they go through one of three nodes on PostgreSQL.
"""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.cluster import Cluster
from tests.support.postgres import Postgres
from tests.support.server import Server


@contextmanager
def cluster_node(folder):
    with (
        Postgres() as postgres,
        Cluster(folder, [postgres.new_database()], "--payloads", folder / "payloads") as cluster,
    ):
        yield cluster.nodes[0]


def main(suite, *options):
    start = cluster_node if "--cluster" in options else Server
    options = [option for option in options if option != "--cluster"]
    with tempfile.TemporaryDirectory() as folder, start(Path(folder, "data")) as server:
        target = ["--connection-string", server.connection_string, "--ca-file", server.ca_file]
        status = subprocess.call([sys.executable, Path(suite, "run"), *target, *options])
        if status:
            print("The end of the server's log:", *server.log().splitlines()[-100:], sep="\n")
        return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
