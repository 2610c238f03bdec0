"""A storage account: Azurite, plus the events that Event Grid would send for it."""

import contextlib
import itertools
import os
import uuid
from datetime import UTC, datetime

from tests.support.azurite import Azurite
from trunkline.payloads import open_store

SCAN = os.urandom(2_000_000)


class Account:
    def __init__(self, azurite):
        url, options = azurite.new_store("scans")
        self.connection_string = azurite.connection_string
        # On Azure: open_store("https://ACCOUNT.blob.core.windows.net/scans")
        self.store = open_store(url, **options)
        self._container = azurite.container("scans")
        self._sequencers = itertools.count(1)

    def upload(self, name):
        """What a producer does, knowing nothing of claims. Returns the blob's event."""
        blob = self._container.get_blob_client(name)
        e_tag = blob.upload_blob(SCAN, overwrite=True)["etag"]
        return {
            "id": str(uuid.uuid4()),
            "subject": f"/blobServices/default/containers/scans/blobs/{name}",
            "eventType": "Microsoft.Storage.BlobCreated",
            "eventTime": datetime.now(UTC).isoformat(),
            "data": {
                "api": "PutBlob",
                "url": blob.url,
                "eTag": e_tag.strip('"'),
                "contentLength": len(SCAN),
                "blobType": "BlockBlob",
                "sequencer": f"{next(self._sequencers):048x}",
            },
        }


@contextlib.contextmanager
def storage_account():
    with Azurite() as azurite:
        yield Account(azurite)


def process(payload):
    """The application's own work."""
    print(f"processed {payload.size} bytes, intact: {payload.read() == SCAN}")
