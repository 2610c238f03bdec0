"""The dashboard and the alerts, on a real Prometheus that scrapes a server and a cluster's node."""

import json
import re
import subprocess
import urllib.parse
import urllib.request
from contextlib import ExitStack, suppress

import pytest
import yaml

from tests.gateway.http.operations.traffic import kill
from tests.support.cluster import Node
from tests.support.host import free_ports
from tests.support.loopback import LoopbackServer
from tests.support.manual import ROOT, Page
from tests.support.operator import ApiError, Operator
from tests.support.postgres import Postgres
from tests.support.server import Server
from tests.support.waiting import DEADLINE_S, wait_until

pytestmark = pytest.mark.servers

ALERTS_FILE = ROOT / "deploy/monitoring/alerts.yml"
RULES = {
    rule["alert"].removeprefix("Trunkline"): rule
    for group in yaml.safe_load(ALERTS_FILE.read_text())["groups"]
    for rule in group["rules"]
}
DASHBOARD = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())
SERVER, CLUSTER = "trunkline", "trunkline-cluster"

BUCKET = 'store_commit_seconds_bucket{store="0",le="%s"}'
# For each alert: series, with values for each minute that are healthy, and values that are not.
CASES = {
    "Down": {"up{}": ("1x20", "0x20")},
    "StoreDown": {'store_available{store="0"}': ("1x19 0", "0x20")},
    "StoreFull": {'store_full{store="0"}': ("0x20", "0x19 1")},
    "SpaceLow": {
        'store_free_bytes{store="0"}': ("30x20", "15x20"),
        'store_capacity_bytes{store="0"}': ("100x20", "100x20"),
    },
    "CommitsSlow": {
        BUCKET % "0.5": ("0+1000x20", "0+900x20"),
        BUCKET % "1.0": ("0+1001x20", "0+1000x20"),
        BUCKET % "+Inf": ("0+1001x20", "0+1000x20"),
    },
    "RefusesWork": {'refusals_total{reason="quota"}': ("0x16 50x3", "0+1x20")},
    "RefusesCredentials": {'refusals_total{reason="unauthorized"}': ("0+5x20", "0+60x20")},
    "NodeCutOff": {'nodes{state="unreachable"}': ("0x19 1", "1x20")},
    "CommitsUnprotected": {
        'database_protected{database="d"}': ("1x19 0", "0x20"),
        'database_waiting_for_standby{database="d"}': ("0x20", "0x20"),
    },
    "CommitsWaitForStandby": {
        'database_protected{database="d"}': ("1x19 0", "0x20"),
        'database_waiting_for_standby{database="d"}': ("0x19 1", "1x20"),
    },
    "DatabaseWentBack": {'database_went_back_total{database="d"}': ("0x20", "0 1x19")},
    "MessagesWait": {'entity_oldest_message_age_seconds{entity="q"}': ("590x20", "0+60x20")},
    "MessagesDie": {
        'entity_dead_lettered_messages_total{entity="q",store="0"}': ("7x15 0x4", "7x18 8x1")
    },
    "MessagesSetAside": {'entity_messages{entity="q",state="set_aside"}': ("0x20", "0x19 1")},
    "EntityNearlyFull": {
        'entity_size_limit_bytes{entity="a/t"}': ("100x20", "100x20"),
        'entity_size_bytes{entity="a/t"}': ("0x20", "0x20"),
        'entity_size_bytes{entity="a/t/Subscriptions/x"}': ("45x20", "45x20"),
        'entity_size_bytes{entity="a/t/Subscriptions/y"}': ("30x20", "45x20"),
    },
}


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


class Prometheus:
    def __init__(self, port, servers):
        self._url = f"http://127.0.0.1:{port}/api/v1"
        self.servers = servers

    def get(self, path, **fields):
        url = f"{self._url}/{path}?{urllib.parse.urlencode(fields)}"
        with urllib.request.urlopen(url, timeout=DEADLINE_S) as response:
            return json.load(response)["data"]

    def numbers(self, query):
        values = [each["value"][1] for each in self.get("query", query=query)["result"]]
        return [float(value) for value in values if value != "NaN"]

    def is_scraping(self, times):
        with suppress(OSError):
            return self.numbers(f"count(sum_over_time(up[1h]) >= {times})") == [len(self.servers)]


def work(server):
    api = Operator(server)
    for _ in range(2):
        api.send("orders")
    with server.client() as client:
        kill(client, "orders", 1)
    with pytest.raises(ApiError):
        api.send("missing")


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """Set up as the manual says: on this machine for the server, and by TLS for the node."""
    folder = tmp_path_factory.mktemp("prometheus")
    config = yaml.safe_load(Page("docs/reference/metrics.md").block("yaml"))
    (shown,) = config["scrape_configs"]
    assert config["rule_files"] == [ALERTS_FILE.name] and shown["job_name"] == SERVER
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ALERTS_FILE)],
        "scrape_configs": [],
    }
    with ExitStack() as exits:
        url = exits.enter_context(Postgres(fsync="off")).new_database()
        servers = {
            SERVER: exits.enter_context(Server(folder / "server")),
            CLUSTER: exits.enter_context(Node(folder / "node", [url], "--database-size-mb", 999)),
        }
        for job, server in servers.items():
            Operator(server).create("orders")
            (token := folder / f"{job}.token").write_text(server.run("metrics-token").stdout)
            own = {
                "job_name": job,
                "authorization": shown["authorization"] | {"credentials_file": str(token)},
                "static_configs": [{"targets": [f"localhost:{server.port}"]}],
            }
            by_tls = {"scheme": "https", "tls_config": {"ca_file": server.ca_file}}
            config["scrape_configs"].append(shown | own | (by_tls if job == CLUSTER else {}))
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        (port,) = free_ports(1)
        command = [
            *("prometheus", f"--config.file={folder}/prometheus.yml"),
            *(f"--storage.tsdb.path={folder}/tsdb", f"--web.listen-address=127.0.0.1:{port}"),
        ]
        exits.enter_context(LoopbackServer(command, [port]))
        running = Prometheus(port, servers)
        wait_until(lambda: running.is_scraping(2), what="the first scrapes", interval_s=0.3)
        for server in servers.values():
            work(server)
        yield running


def test_each_alert_fires_when_it_should_and_alone(tmp_path):
    assert CASES.keys() == RULES.keys()
    tests = []
    for alert, case in CASES.items():
        for fires in (False, True):
            series = [
                {
                    "series": ("" if name == "up{}" else "trunkline_")
                    + name.replace("{", f'{{job="trunkline",instance="{node}",'),
                    "values": values[fires],
                }
                for name, values in ({"up{}": ("1x20", "1x20")} | case).items()
                for node in ("a", "b")  # both nodes of a cluster report the same
            ]
            firing = [{"labels": f'{{alertname="Trunkline{alert}"}}', "value": 1}] * fires
            check = {"expr": 'group by (alertname) (ALERTS{alertstate="firing"})'}
            check |= {"eval_time": "20m", "exp_samples": firing}
            tests.append({"name": alert, "interval": "1m", "input_series": series})
            tests[-1]["promql_expr_test"] = [check]
    file = tmp_path / "tests.yml"
    file.write_text(yaml.safe_dump({"rule_files": [str(ALERTS_FILE)], "tests": tests}))
    promtool("check", "rules", ALERTS_FILE)
    promtool("test", "rules", file)


def test_the_metrics_pass_prometheus_lint(prometheus):
    for server in prometheus.servers.values():
        promtool("check", "metrics", input=Operator(server).fetch("GET", "metrics").decode())


@pytest.mark.parametrize("job", [SERVER, CLUSTER])
def test_every_query_of_the_dashboard_has_data(prometheus, job):
    def filled(query):
        for name, value in {"$job": job, "$entity": "orders", "$__rate_interval": "5m"}.items():
            query = query.replace(name, value)
        return query

    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        offered = prometheus.get(f"label/{label}/values", **{"match[]": filled(series)})
        assert filled(f"${variable['name']}") in offered
    queries = [each["expr"] for panel in DASHBOARD["panels"] for each in panel.get("targets", [])]
    assert len(queries) > 20
    for query in map(filled, queries):
        if job == SERVER and "trunkline_database" in query:
            assert prometheus.numbers(query) == []
        else:
            wait_until(lambda query=query: prometheus.numbers(query), what=query, interval_s=0.3)


def test_every_alert_reads_series_that_exist(prometheus):
    for rule in RULES.values():
        prometheus.numbers(rule["expr"])
        selectors = re.findall(r"\b(?:trunkline_\w+|up)(?:\{.*?\})?", rule["expr"])
        assert selectors and all(map(prometheus.numbers, selectors)), rule["alert"]
        # Without its threshold it has a value, so the labels of its sides match.
        measure = re.sub(r"[<>=]=? [\d.]+", "", rule["expr"])
        wait_until(lambda it=measure: prometheus.numbers(it), what=measure, interval_s=0.3)


def test_what_is_wrong_with_real_servers_is_noticed(prometheus):
    def noticed():
        alerts = [each["labels"] for each in prometheus.get("alerts")["alerts"]]
        found = {(each["job"], each["alertname"]) for each in alerts if "job" in each}
        return found - {(SERVER, "TrunklineSpaceLow")}  # that depends on this machine

    expected = {(job, "TrunklineMessagesDie") for job in (SERVER, CLUSTER)}
    expected.add((CLUSTER, "TrunklineCommitsUnprotected"))
    wait_until(lambda: noticed() == expected, interval_s=0.3)
    groups = prometheus.get("rules")["groups"]
    assert [rule["health"] for group in groups for rule in group["rules"]] == ["ok"] * len(RULES)
    texts = [
        text for each in prometheus.get("alerts")["alerts"] for text in each["annotations"].values()
    ]
    assert "Messages of orders are being dead-lettered" in texts
