"""A cluster goes to the next release node by node. That release is a copy of this one, changed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from azure.servicebus import ServiceBusMessage

import trunkline
from tests.cluster.record_frames import ROOT
from tests.support.cluster import Cluster
from tests.support.waiting import DEADLINE_S

pytestmark = pytest.mark.servers

# Each file's text, and what follows it in the next release.
ADDITIONS = [
    ("model/commands.py", "    more: bool\n", "    a_later_fact: int = 5\n"),
    ("model/messages/incoming.py", "        self.data = data\n", "        self.a_later_mark = 0\n"),
    ("model/messages/rendering.py", "        self.data = data\n", "        self.also = 'new'\n"),
    ("storage/catalogue_encoding.py", '"authorization_rules": keys', ', "a_later_setting": False'),
]
RECORD = """
from tests.cluster.record_frames import record, shapes
record(shapes.RECORDS, "the next", shapes.facts())
"""


@pytest.fixture
def next_release(tmp_path):
    copy = tmp_path / "next" / "trunkline"
    shutil.copytree(Path(trunkline.__file__).parent, copy, ignore=shutil.ignore_patterns("*.so"))
    for name, text, addition in ADDITIONS:
        source = (copy / name).read_text()
        assert text in source
        (copy / name).write_text(source.replace(text, text + addition, 1))
    env = {"PYTHONPATH": str(copy.parent)}
    subprocess.run([sys.executable, "-c", RECORD], env=os.environ | env, cwd=ROOT, check=True)
    assert len(list(copy.glob("cluster/frame_versions/*.txt"))) == 2
    return env


def test_a_cluster_is_upgraded_node_by_node(postgres, tmp_path, next_release):
    def exchange(stage):
        """Through each node to every store, and back through the other."""
        for one, other in cluster.nodes, cluster.nodes[::-1]:
            queue = f"{stage}-{one.folder.name}"
            with one.admin() as admin:
                admin.create_queue(queue, enable_partitioning=True)
            with one.client(retry_total=0) as client, client.get_queue_sender(queue) as sender:
                for key in map(str, range(16)):
                    sender.send_messages([ServiceBusMessage(key * 200, partition_key=key)] * 2)
            bodies = []
            with (
                other.client(retry_total=0) as client,
                client.get_queue_receiver(queue) as receiver,
            ):
                while len(bodies) < 32:
                    (received, *rest) = receiver.receive_messages(32, DEADLINE_S)
                    for each in received, *rest:
                        receiver.complete_message(each)
                        bodies.append(str(each))
            assert sorted(bodies) == sorted([str(key) * 200 for key in range(16)] * 2)

    with Cluster(tmp_path, [postgres.new_database()], size=2) as cluster:
        for stage, node in zip(("mixed", "upgraded"), cluster.nodes, strict=True):
            node.env |= next_release
            node.restart()
            cluster.settle()
            exchange(stage)
        assert "Traceback" not in cluster.logs() and "not next to" not in cluster.logs()
