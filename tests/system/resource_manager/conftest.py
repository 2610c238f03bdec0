"""Real tools and a server, in a network with loopback alone, so that none can reach Azure."""

import os
import subprocess

import pytest

from tests.support.bicep import PROGRAM as BICEP
from tests.support.host import cache_folder
from tests.support.resource_manager import ROOT, TENANT
from tests.support.server import TRUNKLINE, Server, environment

TOOLS = cache_folder("resource-manager")
HOST = "localhost:6843"
TOOL_TIMEOUT_S = 300
_OF_A_CLOUD = ("ARM_", "AZURE_", "TF_")


class Island:
    def __init__(self, folder, enter):
        self.folder, self._enter = folder, enter
        self.server = Server(
            folder / "data", "--resource-manager-port=6843", "--port=5671", port=5672
        )
        self.server.program = [*enter, *TRUNKLINE]

    def run(self, *command, env=(), status=0):
        """Returns all that it printed if it is meant to fail, and otherwise its output."""
        own = {
            name: value
            for name, value in environment().items()
            if not name.startswith(_OF_A_CLOUD) and not name.lower().endswith("_proxy")
        }
        own |= dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), self.server.ca_file)
        own |= {"PATH": f"{BICEP.parent}{os.pathsep}{own['PATH']}", "HOME": str(self.folder)}
        done = subprocess.run(
            [*self._enter, *map(str, command)],
            env=own | dict(env),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TOOL_TIMEOUT_S,
        )
        assert done.returncode == status, f"{command}\n{done.stdout}\n{done.stderr}"
        return done.stdout + done.stderr if status else done.stdout

    def trunkline(self, *arguments):
        return self.run(*TRUNKLINE, *arguments, "--data", self.server.folder)

    def credential(self, prefix):
        values = {"TENANT_ID": TENANT, "CLIENT_ID": ROOT, "CLIENT_SECRET": self.server.key}
        return {f"{prefix}_{name}": value for name, value in values.items()}


@pytest.fixture
def island(tmp_path):
    assert (TOOLS / "version").exists(), "Run .ci/install/resource-manager.sh."
    unshare = ["unshare", "--net", *["--map-root-user"] * bool(os.geteuid())]
    keep_open = ["sh", "-ec", "PATH=$PATH:/usr/sbin; ip link set lo up; ip -o link; echo; exec cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*unshare, *keep_open], **pipes) as holder:
        links = list(iter(lambda: holder.stdout.readline().strip(), ""))
        assert [line.split()[1] for line in links if ",UP" in line] == ["lo:"]
        as_user = ["--user", "--preserve-credentials"] * bool(os.geteuid())
        made = Island(tmp_path, ["nsenter", f"--target={holder.pid}", *as_user, "--net"])
        with made.server:
            yield made
