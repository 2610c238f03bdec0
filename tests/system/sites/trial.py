"""Follows the how-to, and then does to the cluster each thing that the how-to says it survives."""

import http.client
import json
import ssl
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tests.support.manual import ROOT, Page
from tests.support.waiting import wait_until
from tests.system.sites.ledger import Ledger
from tests.system.sites.machines import Machine, Network, shell
from trunkline.servicebus.connection_string import ConnectionString

PAUSE_S_MAX = 30
REJOIN_S_MAX = 120
ADDRESSES = {"a": "192.0.2.10", "b": "198.51.100.10", "witness": "203.0.113.10"}
DATA = "var/lib/trunkline"


class Trial:
    def __init__(self, folder):
        self.page = Page("docs/howto/run-a-cluster-over-two-sites.md")
        self.network = Network(folder)
        self.a, self.b, self.witness = (Machine(self.network, *each) for each in ADDRESSES.items())
        self.home = self.network.disks

    def run(self):
        self.set_up()
        self.the_primarys_site_is_lost()
        self.switch_back()
        self.the_link_is_cut()
        self.the_primarys_site_is_cut_off()
        self.the_standby_is_lost_and_then_the_primary()
        self.strict_mode_stops()
        self.ledger.close()
        for site in (self.a, self.b):
            log = site.log("trunkline")
            assert "Traceback" not in log and "went_back" not in log
        assert not self.page.unused, "The trial left some of the page's code out"

    def set_up(self):
        a, b = self.a, self.b
        (self.home / "deploy").symlink_to(ROOT / "deploy")
        shell(self.page.block("sh", "prepare"), cwd=self.home)
        for machine in (a, b, self.witness):
            machine.run(self.page.block("sh", "./install"), self.home / "sites" / machine.name)
            machine.boot()
        recorded = [site.disk / DATA / "connection-string" for site in (a, b)]
        wait_until(lambda: all(map(Path.exists, recorded)), REJOIN_S_MAX, interval_s=0.5)
        self.connections = {
            site.name: ConnectionString.parse(file.read_text().strip())
            for site, file in zip((a, b), recorded, strict=True)
        }
        if self.role(b) == "primary":  # either can be the first
            self.is_whole(primary=b)
            a.run(self.page.block("sh", "switchover"))
        self.is_whole(primary=a)
        shown = b.run(self.page.block("sh", "cluster status"))
        assert "protected by a synchronous standby" in shown and "Sync Standby" in shown, shown
        a.run(
            f"""export TRUNKLINE_DATA=/{DATA}
            trunkline queue create flowing --lock-duration 5s --max-delivery-count 999
            trunkline queue create kept --max-message-size-in-kilobytes 2048"""
        )
        strings = {
            name: f"Endpoint=sb://{ADDRESSES[name]};"
            f"SharedAccessKeyName={each.key_name};SharedAccessKey={each.key}"
            for name, each in self.connections.items()
        }
        self.ledger = Ledger(strings, a.disk / DATA / "ca.pem")
        self.ledger.serves()

    def the_primarys_site_is_lost(self):
        with self.survives("The primary's site is lost"):
            self.a.kill()
            self.is_alone(self.b)
        with self.survives("It returns"):
            self.a.boot()
            self.is_whole(primary=self.b)

    def switch_back(self):
        with self.survives("Switching back"):
            self.b.run(self.page.block("sh", "switchover"))
            self.is_whole(primary=self.a)

    def the_link_is_cut(self):
        with self.survives("The link between the sites is cut"):
            self.network.cut(self.a, self.b)
            self.is_alone(self.a)
            wait_until(lambda: self.get(self.b, "/health")[0] == 503, interval_s=0.5)
        with self.survives("It is mended"):
            self.network.mend(self.a)
            self.is_whole(primary=self.a)

    def the_primarys_site_is_cut_off(self):
        """Clients still reach it, and for a while it still has a primary."""
        with self.survives("The primary's site is cut off from both others"):
            self.network.cut(self.a, self.b, self.witness)
            self.is_alone(self.b)
            assert self.get(self.a, "/health")[0] == 503
        with self.survives("It is connected again"):
            self.network.mend(self.a)
            self.is_whole(primary=self.b)

    def the_standby_is_lost_and_then_the_primary(self):
        stale, primary = self.a, self.b
        with self.survives("The standby's site is lost"):
            stale.kill()
            self.is_alone(primary)
        primary.kill()
        stale.boot()
        # It has the witness's vote, and sees that there is no primary.
        refusals = stale.log("patroni").count("not the healthiest node")
        wait_until(
            lambda: stale.log("patroni").count("not the healthiest node") >= refusals + 3,
            REJOIN_S_MAX,
            "the stale standby to stand back",
            0.5,
        )
        assert self.role(stale) == "replica"
        primary.boot()
        self.is_whole(primary=primary)
        self.ledger.serves()

    def strict_mode_stops(self):
        standby, primary = self.a, self.b
        primary.run(self.page.block("sh", "strict"))
        standby.kill()
        wait_until(lambda: self.commits(primary) == "waiting", interval_s=0.5)
        confirmed = self.ledger.confirmed()
        wait_until(lambda: "No standbys available" in primary.log("patroni"), interval_s=0.5)
        time.sleep(10)
        assert self.ledger.confirmed() == confirmed
        assert self.commits(primary) == "waiting" and self.get(primary, "/health")[0] == 503
        standby.boot()
        self.is_whole(primary=primary)
        self.ledger.serves()

    @contextmanager
    def survives(self, event):
        began_s = time.monotonic()
        yield
        self.ledger.serves()
        pause_s, took_s = self.ledger.longest_pause_s(began_s), time.monotonic() - began_s
        print(f"{event}: a pause of {pause_s:.1f} s, and settled after {took_s:.0f} s")
        assert pause_s < PAUSE_S_MAX

    def is_alone(self, site):
        wait_until(
            lambda: (
                self.role(site) == "primary"
                and self.commits(site) == "unprotected"
                and self.get(site, "/health/stores")[0] == 200
            ),
            what=f"{site.name} to serve alone",
            interval_s=0.5,
        )

    def is_whole(self, primary):
        standby = self.b if primary is self.a else self.a

        def serves_its_share(site):
            status = self.status(site)
            shares = [len(node["stores"]) for node in status.get("nodes", [])]
            return shares == [2, 2] and all(store["available"] for store in status["stores"])

        wait_until(
            lambda: (
                self.role(primary) == "primary"
                and self.patroni(standby, "/synchronous")[0] == 200
                and all(self.commits(site) == "protected" for site in (primary, standby))
                and all(map(serves_its_share, (primary, standby)))
                and self.leads_etcd(self.witness)
            ),
            REJOIN_S_MAX,
            f"{standby.name} to be the synchronous standby of {primary.name}",
            0.5,
        )

    def role(self, site):
        return self.patroni(site, "/patroni")[1].get("role")

    def commits(self, site):
        return self.status(site).get("databases", [{}])[0].get("commits")

    def status(self, site):
        token = self.connections[site.name].token("", int(time.time()) + 600)
        return self.get(site, "/$trunkline/cluster", {"Authorization": token})[1]

    def get(self, site, path, headers=None):
        context = ssl.create_default_context(cafile=site.disk / DATA / "ca.pem")
        return _get(site.address, 443, context, path, headers or {})

    def patroni(self, site, path):
        return _get(site.address, 8008, self._as_a_machine(), path, {})

    def leads_etcd(self, machine):
        path = "/v3/maintenance/status"
        status = _get(machine.address, 2379, self._as_a_machine(), path, {}, b"{}")[1]
        return "leader" in status and status["leader"] == status["header"]["member_id"]

    def _as_a_machine(self):
        files = self.home / "sites/witness"
        context = ssl.create_default_context(cafile=files / "ca.pem")
        context.load_cert_chain(files / "machine.pem", files / "machine.key")
        return context


def _get(address, port, context, path, headers, body=None):
    connection = http.client.HTTPSConnection(address, port, timeout=5, context=context)
    with suppress(OSError, http.client.HTTPException, ValueError), closing(connection):
        connection.request("POST" if body else "GET", path, body, headers)
        response = connection.getresponse()
        return response.status, json.load(response)
    return None, {}


if __name__ == "__main__":
    Trial(Path(sys.argv[1])).run()
