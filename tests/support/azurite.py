"""Azurite's blob and queue services, in memory. `.ci/install/azurite.sh` installs it.

with Azurite() as azurite:
    QueueClient.from_connection_string(azurite.connection_string, "events")
    url, options = azurite.new_store()
"""

import secrets

from tests.support.host import cache_folder, free_ports
from tests.support.loopback import LoopbackServer

ACCOUNT = "devstoreaccount1"
# The emulator's fixed key, which Microsoft publishes.
KEY = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="


class Azurite(LoopbackServer):
    def __init__(self):
        program = cache_folder("azurite") / "node_modules/.bin/azurite"
        if not program.exists():
            raise RuntimeError("Azurite is missing: run .ci/install/azurite.sh")
        self.blob_port, self.queue_port, table_port = free_ports(3)
        super().__init__(
            [
                *(program, "--disableTelemetry", "--skipApiVersionCheck", "--silent"),
                *("--inMemoryPersistence", "--blobPort", self.blob_port),
                *("--queuePort", self.queue_port, "--tablePort", table_port),
            ],
            [self.blob_port, self.queue_port, table_port],
        )
        self.blob_endpoint = f"http://127.0.0.1:{self.blob_port}/{ACCOUNT}"
        self.queue_endpoint = f"http://127.0.0.1:{self.queue_port}/{ACCOUNT}"
        self.connection_string = (
            f"DefaultEndpointsProtocol=http;AccountName={ACCOUNT};AccountKey={KEY};"
            f"BlobEndpoint={self.blob_endpoint};QueueEndpoint={self.queue_endpoint}"
        )

    def container(self, name):
        from azure.storage.blob import ContainerClient

        self.revive()  # on a busy machine it has been seen to stop just after starting
        return ContainerClient.from_connection_string(self.connection_string, name)

    def new_store(self, name=None):
        """Creates a container, and returns the arguments of `open_store` for it."""
        name = name or f"test-{secrets.token_hex(4)}"
        with self.container(name) as container:
            container.create_container()
        options = {"account_name": ACCOUNT, "account_key": KEY, "endpoint": self.blob_endpoint}
        return f"az://{name}", options
