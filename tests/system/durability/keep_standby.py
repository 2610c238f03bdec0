"""Writes the namespaces of a release's active-passive tasks to formats/standby/NAME.zip.

    python -m tests.system.durability.keep_standby NAME VENV

VENV has that release installed, and its own programs write all the data. Run it once.
`test_standby_upgrade.py` says what each message should come to.
"""

import json
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from azure.servicebus import ServiceBusMessage
from azure.servicebus.management import SqlRuleAction, SqlRuleFilter

from tests.federation.harness import Runner, send, settle, until_count, write_file
from tests.support.server import Server
from tests.system.durability.keep_formats import FORMATS, now_ms, require_anonymous

STANDBY = FORMATS / "standby"
REGIONS = ("eu", "us", "asia")
TASKS = """
[tasks.orders]
pattern = "active-passive"
between = ["eu/orders", "us/orders"]
lock = "5s"

[tasks.onward]
pattern = "active-passive"
between = ["us/orders", "asia/orders"]

[tasks.refunds]
pattern = "active-passive"
between = ["eu/refunds", "us/refunds"]

[tasks.prices]
pattern = "active-passive"
between = ["eu/prices", "us/prices"]
keep = "30d"
"""
BILLING, TWICE = "orders/Subscriptions/billing", "orders/Subscriptions/twice"
LEDGER, SHOP = "refunds/Subscriptions/ledger", "prices/Subscriptions/shop"


def publish(server, topic, *ids):
    for id in ids:
        send(server, topic, [ServiceBusMessage(id, message_id=id, partition_key="k")])


def create(eu, us, asia):
    for region in (eu, us, asia):
        with region.admin() as admin:
            admin.create_topic("orders")
            admin.create_topic("refunds", enable_partitioning=True)
            admin.create_topic("prices")
    with eu.admin() as admin:
        for path in (BILLING, TWICE, LEDGER, SHOP):
            admin.create_subscription(*path.split("/")[::2])
        admin.delete_rule("orders", "twice", "$Default")
        for name in "ab":
            action = SqlRuleAction(f"SET copy = '{name}'")
            admin.create_rule("orders", "twice", name, filter=SqlRuleFilter("1=1"), action=action)


def while_the_runner_works(eu, us, asia):
    publish(eu, "orders", "finished", "dead", "reported", "deferred", "waiting")
    until_count(asia, BILLING, 5)
    settle(eu, BILLING, 1, "complete_message")
    settle(eu, BILLING, 1, "dead_letter_message")
    settle(eu, TWICE, 1, "complete_message")
    until_count(us, BILLING, 3)
    until_count(us, TWICE, 8)  # the release removes both copies
    publish(us, "orders", "sent to the standby")

    publish(eu, "prices", "old price")
    until_count(us, SHOP, 1)

    # These two have failed over, and are ready to fail back.
    publish(eu, "refunds", "finished at the standby", "unfinished")
    until_count(us, LEDGER, 2)
    settle(us, LEDGER, 1, "complete_message")
    publish(us, "refunds", "sent after the failover")
    for region, topic in ((eu, "orders"), (us, "orders"), (eu, "refunds"), (eu, "prices")):
        with region.admin() as admin:
            own = [s.name for s in admin.list_subscriptions(topic) if "federation" in s.name]
        until_count(region, f"{topic}/Subscriptions/{own[0]}", 0)
    until_count(eu, "federation.orders.completions", 0)


def after_it_has_stopped(eu):
    settle(eu, BILLING, 1, "complete_message")
    settle(eu, BILLING, 1, "defer_message")
    until_count(eu, "federation.orders.completions", 1)
    publish(eu, "orders", "not copied")
    publish(eu, "prices", "price not copied")


def main(name, venv):
    program = [f"{venv}/bin/python", "-I", "-m", "trunkline"]
    with tempfile.TemporaryDirectory() as scratch:
        with ExitStack() as stack:
            regions = {each: Server(Path(scratch, each), "--stores", 2) for each in REGIONS}
            for server in regions.values():
                server.program = program
                stack.enter_context(server)
            create(**regions)
            runner = Runner(write_file(scratch, regions, TASKS))
            runner.program = program
            with runner:
                runner.until("running")
            with runner:  # the first start may have come to asia before us had its subscriptions
                runner.until("running")
                while_the_runner_works(**regions)
            after_it_has_stopped(regions["eu"])
        home = Path(scratch, "kept")
        for each in REGIONS:
            shutil.copytree(regions[each].folder, home / each)
            (home / each / "trunkline.lock").write_bytes(b"")
            (home / each / "connection-string").unlink(missing_ok=True)
            (home / each / "trunkline.reserve").unlink(missing_ok=True)
        (home / "expected.json").write_text(json.dumps({"made_ms": now_ms()}))
        require_anonymous(home)
        shutil.make_archive(str(STANDBY / name), "zip", home)


if __name__ == "__main__":
    main(*sys.argv[1:])
