"""Starts three regions and a federation runner on this machine, and then kills the primary.

    python examples/regions/failover.py

It needs the official SDK, which `pip install '.[client]'` brings.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from azure.servicebus import ServiceBusClient, ServiceBusMessage
from azure.servicebus.management import ServiceBusAdministrationClient

HERE = Path(__file__).parent
TRUNKLINE = [sys.executable, "-m", "trunkline"]


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("Gave up waiting.")
        time.sleep(0.1)


def spawn(stack, *arguments, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = stack.enter_context(subprocess.Popen([*TRUNKLINE, *arguments], **quiet, **options))
    stack.callback(process.terminate)
    return process


class Region:
    def __init__(self, stack, folder):
        self.folder = folder
        settings = ["--data", folder, "--port", "0", "--config", HERE / "namespace.toml"]
        self.process = spawn(stack, "serve", *settings)

    @property
    def connection_string(self):
        file = self.folder / "connection-string"
        wait_for(file.exists)
        return file.read_text().strip()

    def publish(self, topic, *texts):
        with ServiceBusClient.from_connection_string(self.connection_string) as client:
            client.get_topic_sender(topic).send_messages([ServiceBusMessage(t) for t in texts])

    def waiting(self, topic, subscription):
        with ServiceBusAdministrationClient.from_connection_string(
            self.connection_string, connection_verify=str(self.folder / "ca.pem")
        ) as admin:
            return admin.get_subscription_runtime_properties(
                topic, subscription
            ).active_message_count

    def consume(self, topic, subscription, count):
        texts = []
        with ServiceBusClient.from_connection_string(self.connection_string) as client:
            receiver = client.get_subscription_receiver(topic, subscription)
            for _ in range(count):
                (message,) = receiver.receive_messages(1, max_wait_time=60)
                receiver.complete_message(message)
                texts.append(str(message))
        return ", ".join(texts)


def show(regions):
    eu, us, asia = regions.values()
    for name, region in regions.items():
        region.publish("prices", f"price from {name}")
    for name, region in regions.items():
        print(f"{name} sees: {region.consume('prices', 'shop', 3)}")

    eu.publish("orders", *(f"order {n}" for n in range(1, 6)))
    wait_for(lambda: us.waiting("orders", "billing") == 5)
    print(f"eu bills: {eu.consume('orders', 'billing', 2)}")
    wait_for(lambda: us.waiting("orders", "billing") == 3)

    eu.process.kill()
    print("eu is killed. Billing fails over to us.")
    print(f"us bills: {us.consume('orders', 'billing', 3)}")
    asia.publish("prices", "price during the outage")
    print(f"us sees: {us.consume('prices', 'shop', 1)}")


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        regions = {name: Region(stack, folder / name) for name in ("eu", "us", "asia")}
        buses = {f"{name.upper()}_BUS": each.connection_string for name, each in regions.items()}
        federate = ["federate", HERE / "federation.toml"]
        # Only what is published after the subscriptions exist is copied.
        subprocess.run([*TRUNKLINE, *federate, "--prepare"], env=os.environ | buses, check=True)
        print()
        spawn(stack, *federate, env=os.environ | buses)
        show(regions)


if __name__ == "__main__":
    main()
