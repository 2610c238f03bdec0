"""Several `trunkline serve` processes as one namespace, on databases that the caller provides."""

import json
import signal
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

from tests.support.host import free_ports
from tests.support.proxy import Proxy
from tests.support.server import Server
from tests.support.waiting import DEADLINE_S, wait_until


class Node(Server):
    """If `proxied`, the proxy `peers` leads to it, and `database` to its first database."""

    def __init__(self, folder, urls, *serve_args, proxied=False, env=None):
        self.proxies = []
        if proxied:
            (peer_port,) = free_ports(1)
            self.peers, self.database = Proxy(peer_port), Proxy(urlsplit(urls[0]).port)
            self.proxies = [self.peers, self.database]
            urls = [self.database.route(urls[0]), *urls[1:]]
            advertise = f"127.0.0.1:{self.peers.port}"
            serve_args += ("--peer-port", peer_port, "--advertise", advertise)
        super().__init__(folder, *(f"--store={url}" for url in urls), *serve_args, env=env)

    def status(self):
        request = urllib.request.Request(
            f"{self.url}/$trunkline/cluster", headers={"Authorization": self.token()}
        )
        with urllib.request.urlopen(request, timeout=DEADLINE_S) as response:
            return json.load(response)

    def stores(self):
        """Those that it owns."""
        return [s for n in self.status()["nodes"] if n["state"] == "this node" for s in n["stores"]]

    def available(self):
        return [store["store"] for store in self.status()["stores"] if store["available"]]

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        if self.running:
            self.kill()
        for proxy in self.proxies:
            proxy.close()


class Cluster:
    def __init__(self, folder, urls, *serve_args, size=3, **options):
        self.nodes = [Node(folder / f"node-{n}", urls, *serve_args, **options) for n in range(size)]

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self)
            self.start()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.close()

    def start(self):
        """Starts, all at once, the nodes that are not running."""
        with ThreadPoolExecutor(len(self.nodes)) as pool:
            list(pool.map(Node.start, [node for node in self.nodes if not node.running]))
        self.settle()

    def settle(self, nodes=None):
        """Waits until these nodes share the stores evenly, and each reaches them all."""
        nodes = nodes or self.nodes

        def settled():
            views = [node.status() for node in nodes]
            shares = [[len(member["stores"]) for member in view["nodes"]] for view in views]
            return (
                all(store["available"] and store["owner"] for v in views for store in v["stores"])
                and len({tuple(store["owner"] for store in v["stores"]) for v in views}) == 1
                and all(len(s) == len(nodes) and max(s) - min(s) <= 1 for s in shares)
            )

        wait_until(settled, what="the nodes to share out the stores", interval_s=0.1)

    def owner_of(self, store):
        return next(node for node in self.nodes if node.running and store in node.stores())

    def others(self, node):
        return [other for other in self.nodes if other is not node]

    def logs(self):
        return "\n".join(f"--- {node.folder.name}\n{node.log()}" for node in self.nodes)
