"""`trunkline serve --workers N`, and ways to reach one worker behind the shared port."""

import json
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from tests.support.server import Server
from tests.support.waiting import DEADLINE_S, wait_until


def is_alive(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


class Line(HTTPConnection):
    """One HTTP connection, and so one worker: `node` is its id, and `stores` those it owns."""

    def __init__(self, server):
        super().__init__("127.0.0.1", server.port, timeout=DEADLINE_S)
        self._token = server.token()
        nodes = self.json("GET", "cluster")["nodes"]
        (own,) = (each for each in nodes if each["state"] == "this node")
        self.node, self.stores = own["id"], own["stores"]

    def call(self, method, path, authorization=None, **fields):
        headers = {"Authorization": authorization or self._token}
        headers["Content-Type"] = "application/json"
        body = json.dumps(fields) if method in ("POST", "PUT") else None
        self.request(method, f"/$trunkline/{path}", body, headers)
        response = self.getresponse()
        return response.status, response.read().decode()

    def json(self, *arguments, **fields):
        status, text = self.call(*arguments, **fields)
        assert status == 200, text
        return json.loads(text)


class Workers(Server):
    def __init__(self, folder, count, *serve_args, **options):
        super().__init__(folder, "--workers", count, "--log-format", "json", *serve_args, **options)
        self.count = count

    def start(self):
        starts = len(self.events("server.ready")) if self.log_file.exists() else 0
        super().start()
        wait_until(lambda: len(self.events("server.ready")) > starts)
        return self

    def events(self, name):
        lines = self.log().split("\n")[:-1]
        return [e for line in lines if line[:1] == "{" and (e := json.loads(line))["event"] == name]

    def pids(self):
        """The latest process of each worker."""
        return list({e["worker"]: e["pid"] for e in self.events("worker.started")}.values())

    def children(self):
        tasks = Path(f"/proc/{self.pid}/task").iterdir()
        return [int(pid) for task in tasks for pid in (task / "children").read_text().split()]

    @contextmanager
    def lines(self, each=1):
        """A list for each worker, of at least so many lines. Waits until all workers serve."""
        with ExitStack() as exits:
            by_node = {}

            def add():
                line = exits.enter_context(closing(Line(self)))
                by_node.setdefault(line.node, []).append(line)
                return sum(len(lines) >= each for lines in by_node.values()) == self.count

            wait_until(add, what="a connection to each worker")
            yield sorted(by_node.values(), key=lambda lines: lines[0].stores or [99])

    @contextmanager
    def steered_to(self, position):
        """The next few connections go to one worker. They are in order of their first stores."""
        with self.lines(each=8) as lines:
            for line in lines[position]:
                line.close()
            yield
