"""OpenTofu with the azurerm provider. Most of the time is the provider's own sleeping."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from tests.support.resource_manager import BUS, ROOT, SUBSCRIPTION
from tests.support.server import TRUNKLINE
from tests.system.resource_manager.conftest import HOST, TOOLS

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

IMPORTED = """
resource "azurerm_servicebus_queue" "adopted" {
  name         = "adopted"
  namespace_id = azurerm_servicebus_namespace.bus.id
}
"""


def test_apply_import_an_empty_plan_and_destroy(island):
    def tofu(*arguments, **options):
        command, *rest = arguments
        return island.run(TOOLS / "tofu/bin/tofu", command, "-no-color", *rest, env=env, **options)

    def exported():
        return tomllib.loads(island.trunkline("export"))

    (provider,) = TOOLS.glob("tofu/plugins/**/terraform-provider-azurerm*")
    (island.folder / "tofurc").write_text(
        "provider_installation {\n"
        f'  dev_overrides {{ "hashicorp/azurerm" = "{provider.parent}" }}\n'
        "}\n"
    )
    env = island.credential("ARM") | {
        "ARM_METADATA_HOSTNAME": HOST,
        "ARM_SUBSCRIPTION_ID": SUBSCRIPTION.rpartition("/")[2],
        "TF_CLI_CONFIG_FILE": str(island.folder / "tofurc"),
        "CHECKPOINT_DISABLE": "1",
    }
    shutil.copy(Path(__file__).with_name("main.tf"), island.folder)
    (island.folder / "before.toml").write_text(
        "[queues.legacy]\nmax_delivery_count = 7\n[queues.adopted]"
    )
    island.trunkline("apply", "before.toml", "--yes")
    island.trunkline("send", "legacy", "kept")

    tofu("apply", "-auto-approve")
    found = json.loads(tofu("output", "-json", "found"))
    assert (found["client"], found["deliveries"]) == (ROOT, 7)
    assert found["root"] == island.server.connection_string
    topology = exported()
    assert topology["queues"]["orders"]["lock_duration"] == "30s"
    assert topology["queues"]["orders"]["forward_dead_lettered_messages_to"] == "shop/failures"
    assert set(topology["topics"]["events"]["subscriptions"]["audit"]["rules"]) == {
        "large",
        "paris",
    }
    island.run(
        *TRUNKLINE, "send", "orders", "m", env={"TRUNKLINE_CONNECTION_STRING": found["sender"]}
    )

    (island.folder / "imported.tf").write_text(IMPORTED)
    tofu("import", "azurerm_servicebus_queue.adopted", f"{BUS}/queues/adopted")
    island.server.restart()
    assert "No changes" in tofu("plan", "-detailed-exitcode")

    tofu("destroy", "-auto-approve")
    assert list(exported()["queues"]) == ["legacy"] and "topics" not in exported()
    assert "kept" in island.trunkline("receive", "legacy")
