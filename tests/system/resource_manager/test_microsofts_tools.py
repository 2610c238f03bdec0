"""`az`, Bicep and the SDKs. Each call of `az` costs seconds, so there are few."""

import json
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.resource_manager import ROOT, TENANT
from tests.system.resource_manager.conftest import HOST, TOOLS

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

HERE = Path(__file__).parent
URL = f"https://{HOST}"
IN_BUS = "-g shop --namespace-name shop-bus"
AZ = {
    "AZURE_CORE_COLLECT_TELEMETRY": "0",
    "AZURE_CORE_INSTANCE_DISCOVERY": "false",
    "AZURE_BICEP_USE_BINARY_FROM_PATH": "true",
    "AZURE_BICEP_CHECK_VERSION": "false",
    "AZURE_EXTENSION_USE_DYNAMIC_INSTALL": "no",
}


def test_az_with_bicep(island):
    def az(line, **options):
        return island.run(
            TOOLS / "az/bin/python", "-m", "azure.cli", *shlex.split(line), env=AZ, **options
        )

    # Without this file, `az` looks for an update.
    version = (TOOLS / "version").read_text().split()[-1]
    (island.folder / ".azure").mkdir()
    versions = {"versions": {"core": {"local": version}}}
    (island.folder / ".azure/versionCheck.json").write_text(json.dumps(versions))
    for source in (HERE / "main.bicep", HERE.parents[1] / "templates/shop/topic.bicep"):
        shutil.copy(source, island.folder)

    az(f"cloud register -n trunkline --endpoint-resource-manager {URL}")
    az("cloud set -n trunkline")
    az(f"login --service-principal -u {ROOT} -p={island.server.key} --tenant {TENANT}")
    az("group create -n shop -l 'West Europe'")
    assert (
        json.loads(az("servicebus namespace create -g shop -n shop-bus"))["location"]
        == "westeurope"
    )

    done = json.loads(az("deployment group create -g shop -f main.bicep -p withAudit=false"))
    outputs = {name: each["value"] for name, each in done["properties"]["outputs"].items()}
    keys = json.loads(az(f"servicebus namespace authorization-rule keys list {IN_BUS} -n sender"))
    assert outputs == {"endpoint": "https://localhost:5672/", "secret": keys["primaryKey"]}

    az(
        f"servicebus topic subscription rule create {IN_BUS} --topic-name prices "
        "--subscription-name large -n replication --filter-sql-expression 'replication IS NULL' "
        "--action-sql-expression 'set replication = 1'"
    )
    island.trunkline("send", "prices", "first")
    received = json.loads(island.trunkline("receive", "prices/Subscriptions/large", "--json"))
    assert (received["body"], received["properties"]["replication"]) == ("first", 1)

    az(f"servicebus queue update {IN_BUS} -n invoices --max-delivery-count 4")
    queues = tomllib.loads(island.trunkline("export"))["queues"]
    assert list(queues) == ["invoices", "refunds"]
    assert (queues["invoices"]["lock_duration"], queues["invoices"]["max_delivery_count"]) == (
        "2m",
        4,
    )

    preview = az("deployment group what-if -g shop -f main.bicep")
    assert "properties.maxDeliveryCount: 4 => 10" in preview
    assert "1 to create, 1 to modify" in preview
    refused = az("servicebus namespace update -g shop -n shop-bus --disable-local-auth", status=1)
    assert "would not enforce" in refused


def test_the_management_sdk_and_an_application_with_a_credential(island):
    env = island.credential("AZURE")
    island.run(TOOLS / "az/bin/python", HERE / "management_sdk.py", URL, env=env)
    # With this tenant, Microsoft's libraries do not ask Microsoft whether they may sign in here.
    env |= {"AZURE_AUTHORITY_HOST": URL, "AZURE_TENANT_ID": "adfs"}
    env |= {"SERVICEBUS_NAMESPACE": "localhost", "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential"}
    assert island.run(sys.executable, HERE / "application.py", env=env) == "by Entra ID's way\n"
