"""An application that was written for Azure and Entra ID. It knows nothing of Trunkline."""

import asyncio
import os

from azure.identity import DefaultAzureCredential
from azure.identity.aio import EnvironmentCredential
from azure.servicebus import ServiceBusClient, ServiceBusMessage, aio

NAMESPACE = os.environ["SERVICEBUS_NAMESPACE"]
# The SDK brings its own list of authorities, and reads no variable for another.
TRUST = {"connection_verify": os.environ["SSL_CERT_FILE"]}


async def receive():
    async with (
        EnvironmentCredential() as credential,
        aio.ServiceBusClient(NAMESPACE, credential, **TRUST) as client,
        client.get_queue_receiver("a") as receiver,
    ):
        print(*await receiver.receive_messages(max_wait_time=60))


with (
    ServiceBusClient(NAMESPACE, DefaultAzureCredential(), **TRUST) as client,
    client.get_queue_sender("a") as sender,
):
    sender.send_messages(ServiceBusMessage("by Entra ID's way"))
asyncio.run(receive())
