"""The product under test: namespaces of one node or several, and a federation runner."""

import asyncio
import tempfile
from pathlib import Path

from tests.simulation.database import Database, MemoryCatalogueStore
from tests.simulation.loop import Process
from tests.support.actor import TESTER
from trunkline.broker.loop import Broker
from trunkline.cluster.node import cluster_namespace
from trunkline.cluster.tls import PeerTls
from trunkline.federation import config
from trunkline.federation.runner import Runner
from trunkline.gateway.amqp.server import AmqpGateway
from trunkline.gateway.auth import Authority
from trunkline.model.admin.administration import Administration
from trunkline.model.catalogue import Catalogue, Identity
from trunkline.model.clock import Clock
from trunkline.server.local import local_namespace
from trunkline.servicebus.atom import EntityReport
from trunkline.servicebus.connection_string import ConnectionString
from trunkline.servicebus.entities import AuthorizationRule, EntityCounts, Right

KEYS = tuple(
    AuthorizationRule(name, frozenset(rights), f"{name}-secret", f"{name}-spare")
    for name, rights in [("root", Right), ("send", [Right.SEND]), ("listen", [Right.LISTEN])]
)


class _NoPayloads:
    async def list_async(self, folder):
        for stored in ():
            yield stored


class Program:
    """Something that is run again after it has ended, each time as a new process."""

    def __init__(self, loop, name):
        self.name = name
        self.loop = loop
        self.process = None
        self.stopping = None

    def start(self):
        if self.process is None or not self.process.alive:
            skew_s = self.process.skew_s if self.process else 0
            self.process, self.stopping = Process(self.loop, self.name), asyncio.Event()
            self.process.skew_s = skew_s
            self.process.spawn(self._run_and_exit())

    def kill(self):
        self.process.kill()
        for end in self.loop.network.ends_of(self.process):
            end.close()

    async def run(self):
        raise NotImplementedError

    async def _run_and_exit(self):
        await self.run()
        self.kill()


class Site:
    """A namespace. With several nodes it is a cluster."""

    def __init__(self, loop, random, name, node_count):
        store_count = random.choice([2, 3])
        self.name = name
        self.random = random
        self.clustered = node_count > 1
        self.database = Database(loop, random, store_count, self.clustered)
        self.catalogue_store = MemoryCatalogueStore(Identity(name, store_count), KEYS)
        self.catalogue = self.catalogue_store.catalogue
        self.administration = Administration(
            self.catalogue, self.catalogue_store, Clock(loop.wall_time), lambda: asyncio.sleep(0)
        ).by(TESTER)
        self.nodes = [Node(loop, f"{name}-{number}", self) for number in range(node_count)]


class Node(Program):
    def __init__(self, loop, name, site):
        super().__init__(loop, name)
        self.site = site
        self.namespace = None  # while it serves

    def address(self, key="root", secret=None):
        return ConnectionString(self.name, 5672, key, secret or f"{key}-secret", plain_text=True)

    async def run(self):
        self.namespace = None
        catalogue, clock = (
            await Catalogue.load(self.site.catalogue_store),
            Clock(self.loop.wall_time),
        )
        async with self._open(catalogue, clock) as namespace:
            gateway = AmqpGateway(namespace, Authority(catalogue, clock, hostnames=[self.name]))
            listener = self.loop.network.listen(gateway.protocol, f"{self.name}:5672")
            self.namespace = namespace
            await self.stopping.wait()
            self.namespace = None
            listener.close()
            await gateway.close()

    def _open(self, catalogue, clock):
        store, database = self.site.catalogue_store, self.site.database
        if self.site.clustered:
            address = f"{self.name}:7000"
            return cluster_namespace(
                catalogue,
                store,
                [database],
                _NoPayloads(),
                PeerTls(None, None),
                [address],
                address,
                clock,
            )

        def make_broker(index, open_file, catalogue, clock):
            return Broker(index, lambda: database.open_store(index), catalogue, clock)

        return local_namespace(
            Path("no-files"), catalogue, store, clock, _NoPayloads(), make_broker
        )


class Federator(Program):
    """Runs one task between two nodes, which its table calls near and far."""

    def __init__(self, loop, name, source_node, target_node, table):
        super().__init__(loop, name)
        self._file = f"""
            [endpoints]
            near = {{ connection_string = "{source_node.address().text()}" }}
            far = {{ connection_string = "{target_node.address().text()}" }}
            [tasks.task]
            {table}
        """

    async def run(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "federation.toml")
            path.write_text(self._file)
            runner = Runner(config.load(path))
        running = asyncio.create_task(runner.run())
        await self.stopping.wait()
        runner.stop()
        await running
        await runner.close()


class DirectAdministration:
    """Stands in for the runner's HTTP client, and reads the catalogue."""

    def __init__(self, sites, endpoint, timeout_s):
        self._catalogue = sites[endpoint.address.host.partition("-")[0]].catalogue

    async def find(self, path):
        entity = self._catalogue.find(path)
        return entity and EntityReport(entity.name, entity.description, EntityCounts(active=1))

    async def subscriptions(self, topic):
        entities = self._catalogue.subscriptions(self._catalogue.find(topic).id)
        return [await self.find(entity.path) for entity in entities]

    async def rules(self, path):
        return list(self._catalogue.find(path).rules)

    async def put_json(self, path, document):
        pass

    async def close(self):
        pass
