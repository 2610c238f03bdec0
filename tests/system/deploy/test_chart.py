"""The Helm chart: real Helm renders it, and what it says to run is run, without Kubernetes."""

import json
import re
import shlex
import subprocess
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import yaml
from azure.servicebus import ServiceBusClient, ServiceBusMessage

from tests.support.host import cache_folder, free_ports
from tests.support.manual import ROOT, Page
from tests.support.postgres import Postgres
from tests.support.server import Process, run_trunkline
from tests.support.waiting import DEADLINE_S, wait_until
from trunkline.gateway.certificates import CertificateAuthority

pytestmark = pytest.mark.servers

TOOLS = cache_folder("helm")
KEY = "a-key-from-a-secret"
CONFIG = '[queues.orders]\r\nuser_metadata = "ü: \\"{{ .Values }}\\" # \\\\"\r\n'
EVERYTHING = {
    "image": {"pullSecrets": ["registry"]},
    "hostnames": ["bus.example.com"],
    "config": CONFIG,
    "allowPlainText": True,
    "secrets": {"rootKey": "root", "tls": "tls", "environment": "variables"},
    "payloads": "s3://bodies/bus",
    "storage": {"className": "fast"},
    "service": {"type": "LoadBalancer", "annotations": {"a": "b"}},
    "podMonitor": {"secret": "metrics", "labels": {"release": "prometheus"}},
    "podAnnotations": {"c": "d"},
    "nodeSelector": {"disk": "ssd"},
    "tolerations": [{"key": "bus", "operator": "Exists"}],
    "affinity": {"podAntiAffinity": {}},
}


def helm(*arguments, values=None):
    return subprocess.run(
        [TOOLS / "bin/helm", *arguments, "--values=-", "--namespace=shop"],
        input=json.dumps(values or {}),
        capture_output=True,
        text=True,
        cwd=ROOT,
    )


@pytest.fixture(scope="module")
def shown():
    """The arguments of the manual's two commands."""
    blocks = Page("docs/reference/kubernetes.md").blocks("sh", "helm install")
    words = [shlex.split(each.replace("\\\n", "").partition("helm install")[2]) for each in blocks]
    return dict(zip(["server", "cluster"], words, strict=True))


def render(arguments, values=None):
    done = helm("template", *arguments, values=values)
    assert done.returncode == 0, done.stderr
    return {each["kind"]: each for each in yaml.safe_load_all(done.stdout)}


class Pod(Process):
    """Does the kubelet's part. Only mount points, ports and the address become this machine's."""

    def __init__(self, folder, objects, secrets):
        spec = (objects.get("Deployment") or objects["StatefulSet"])["spec"]
        pod = spec["template"]["spec"]
        (self.container,) = pod["containers"]
        self.folder = folder
        volumes = {each["name"]: each for each in pod["volumes"]}
        volumes |= {each["metadata"]["name"]: {} for each in spec.get("volumeClaimTemplates", [])}
        for mount in self.container["volumeMounts"]:
            volume, files = volumes[mount["name"]], {}
            if "secret" in volume:
                files = secrets[volume["secret"]["secretName"]]
            elif "configMap" in volume:
                assert volume["configMap"]["name"] == objects["ConfigMap"]["metadata"]["name"]
                files = objects["ConfigMap"]["data"]
            (place := Path(f"{folder}{mount['mountPath']}")).mkdir(parents=True)
            place.chmod(0o2777)
            for name, text in files.items():
                (place / name).write_text(text, "utf-8", newline="")
        ports = self.container["ports"]
        self.ports = dict(zip([each["name"] for each in ports], free_ports(2), strict=False))
        self._moved = {str(each["containerPort"]): str(self.ports[each["name"]]) for each in ports}
        variables = {each["name"]: self._value(each, secrets) for each in self.container["env"]}
        super().__init__(folder / "log", variables)

    def start(self):
        program, *command = self.container["command"] + self.container["args"]
        assert program == "trunkline"
        self._launch(list(map(self._local, command)), lambda: self.passes("startupProbe"))
        wait_until(lambda: self.passes("readinessProbe") and self.passes("livenessProbe"))
        wait_until((self.folder / "data/trunkline/connection-string").exists)
        return self

    def passes(self, probe):
        get = self.container[probe]["httpGet"]
        with suppress(OSError):
            url = f"http://127.0.0.1:{self.ports[get['port']]}{get['path']}"
            urllib.request.urlopen(url, timeout=DEADLINE_S).close()
            return True
        return False

    def exec(self, *arguments):
        return run_trunkline(*arguments, env=self.env, check=True).stdout

    def _local(self, argument):
        flag, equals, value = argument.partition("=")
        value = re.sub(r"\$\((\w+)\)", lambda found: self.env[found[1]], value)
        value = (self._moved | {"0.0.0.0": "127.0.0.1"}).get(value, value)
        return f"{flag}{equals}{self.folder if value.startswith('/') else ''}{value}"

    def _value(self, variable, secrets):
        match variable:
            case {"value": path}:
                return f"{self.folder}{path}"
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                return secrets[name][key]
        assert variable["valueFrom"] == {"fieldRef": {"fieldPath": "status.podIP"}}
        return "127.0.0.1"


def pass_a_message(sending, receiving):
    def client(pod):
        return ServiceBusClient.from_connection_string(
            "Endpoint=sb://localhost;"
            f"SharedAccessKeyName=RootManageSharedAccessKey;SharedAccessKey={KEY}",
            custom_endpoint_address=f"sb://localhost:{pod.ports['bus']}",
            connection_verify=str(sending.folder / "data/trunkline/ca.pem"),
        )

    with client(sending) as one, one.get_queue_sender("orders") as sender:
        sender.send_messages(ServiceBusMessage("order"))
    assert sending.stop() == 0
    if receiving is sending:
        sending.start()
    with client(receiving) as other, other.get_queue_receiver("orders") as receiver:
        assert list(map(str, receiver.receive_messages(max_wait_time=DEADLINE_S))) == ["order"]


def test_it_passes_lint_and_kubernetes_schemas(shown, tmp_path):
    known = []
    for arguments in shown.values():
        for values in ({}, EVERYTHING):
            linted = helm("lint", "--strict", *arguments[1:], values=values)
            assert linted.returncode == 0, linted.stdout + linted.stderr
            objects = render(arguments, values)
            known += [each for kind, each in objects.items() if kind != "PodMonitor"]

            pod = (objects.get("Deployment") or objects["StatefulSet"])["spec"]["template"]
            selector = objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"]
            assert pod["metadata"]["labels"] == objects["Service"]["spec"]["selector"] == selector
            targets = {each["targetPort"] for each in objects["Service"]["spec"]["ports"]}
            assert targets <= {each["name"] for each in pod["spec"]["containers"][0]["ports"]}
    (file := tmp_path / "all.yaml").write_text(yaml.safe_dump_all(known))
    for version in ("1.27", "1.37"):
        command = [TOOLS / "schemas/bin/kubernetes-validate", "--strict", "-k", version, file]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert done.stdout.count("passed for resource") == len(known), done.stdout


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"image": {"name": ""}}, "Set image.name"),
        ({"replicas": 3}, "replicas"),
        ({"cluster": {"storesecret": "bus-store"}}, "storesecret"),
        ({"cluster": {"databaseSizeMb": 100}}, "needs cluster.storeSecret"),
        ({"payloads": "/tmp/bodies"}, "payloads"),
    ],
)
def test_a_mistake_is_named(values, reason):
    done = helm("template", "bus", "deploy/chart", values={"image": {"name": "i"}} | values)
    assert done.returncode and reason in done.stderr


@pytest.mark.parametrize("release", ["1bus", "my.bus"])
def test_a_name_that_only_helm_would_take_is_refused(release):
    done = helm("template", release, "deploy/chart", values={"image": {"name": "i"}})
    assert done.returncode and "as a Service's does" in done.stderr


def test_one_server_starts_and_keeps_its_messages(shown, tmp_path):
    own = CertificateAuthority.create(["bus.example.com"]).private_pem.decode()
    secrets = {"root": {"key": KEY}, "tls": {"tls.crt": own, "tls.key": own}}
    objects = render(shown["server"], EVERYTHING | {"payloads": ""})
    with Pod(tmp_path, objects, secrets) as pod:
        assert KEY in pod.exec("connection-string")
        assert objects["ConfigMap"]["data"] == {"trunkline.toml": CONFIG}
        pass_a_message(pod, pod)
    assert KEY not in pod.log()


def test_two_pods_form_a_cluster(shown, tmp_path):
    objects = render(shown["cluster"], {"config": CONFIG, "secrets": {"rootKey": "root"}})
    with Postgres(fsync="off") as postgres, ExitStack() as exits:
        secrets = {"root": {"key": KEY}, "bus-store": {"store": postgres.new_database() + "\n"}}
        pods = [exits.enter_context(Pod(tmp_path / name, objects, secrets)) for name in "ab"]

        def states():
            nodes = json.loads(pods[0].exec("cluster", "status", "--json"))["nodes"]
            return [node["state"] for node in nodes]

        wait_until(lambda: states() == ["this node", "reachable"], interval_s=0.5)
        pass_a_message(*pods)
        postgres.stop()
        wait_until(lambda: not pods[1].passes("readinessProbe"), interval_s=0.2)
        assert pods[1].passes("livenessProbe")
