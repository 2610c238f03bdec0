"""A plain HTTPS client of Resource Manager's port, which shares no code with ours."""

import json

import requests
from azure.identity import ClientSecretCredential

from tests.support.host import free_ports
from tests.support.waiting import DEADLINE_S

ROOT = "RootManageSharedAccessKey"
TENANT = "11111111-1111-1111-1111-111111111111"
SUBSCRIPTION = "/subscriptions/22222222-2222-2222-2222-222222222222"
GROUP = f"{SUBSCRIPTION}/resourceGroups/shop"
NAMESPACES = f"{GROUP}/providers/Microsoft.ServiceBus/namespaces"
BUS = f"{NAMESPACES}/shop-bus"
DEPLOYMENTS = f"{GROUP}/providers/Microsoft.Resources/deployments"
MANAGEMENT = "https://management.azure.com/.default"
MESSAGING = "https://servicebus.azure.net/.default"


def port_option():
    (port,) = free_ports(1)
    return port, f"--resource-manager-port={port}"


class Refused(Exception):
    def __init__(self, response):
        super().__init__(f"{response.status_code} {response.text}")
        self.status = response.status_code


class Manager:
    """Its paths are relative to the namespace, unless they begin with a slash."""

    def __init__(self, port, ca_file, secret, name=ROOT):
        self.url, self.ca_file = f"https://localhost:{port}", str(ca_file)
        self.session = requests.Session()
        self.session.trust_env, self.session.verify = False, self.ca_file
        self.token = self.sign_in(name, secret)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.session.close()

    def sign_in(self, name, secret, scope=MANAGEMENT, **more):
        form = {"client_id": name, "client_secret": secret, "scope": scope}
        form |= {"grant_type": "client_credentials"} | more
        return self._send("POST", f"/{TENANT}/oauth2/v2.0/token", data=form).json()["access_token"]

    def credential(self, name, secret):
        """Microsoft's. It asks nobody but this server."""
        return ClientSecretCredential(
            TENANT,
            name,
            secret,
            authority=self.url,
            disable_instance_discovery=True,
            connection_verify=self.ca_file,
        )

    def request(self, method, path, body=None, token=None, headers=()):
        path = path if path.startswith(("/", self.url)) else f"{BUS}/{path}".rstrip("/")
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        headers = {"Authorization": f"Bearer {token or self.token}", **dict(headers)}
        return self._send(method, path.removeprefix(self.url), data=data, headers=headers)

    def get(self, path, **options):
        return self.request("GET", path, **options).json()

    def put(self, path, **properties):
        return self.request("PUT", path, {"properties": properties}).json()

    def post(self, path, **body):
        return self.request("POST", path, body).json()

    def delete(self, path):
        return self.request("DELETE", path).status_code

    def properties(self, path):
        return self.get(path)["properties"]

    def names(self, path):
        return [each["name"] for each in self.get(path)["value"]]

    def has(self, path):
        try:
            return bool(self.get(path))
        except Refused as refusal:
            assert refusal.status == 404, refusal
            return False

    def create_namespace(self, **fields):
        self.request("PUT", GROUP, {"location": "West Europe", "tags": {"team": "shop"}})
        return self.request("PUT", BUS, {"location": "westeurope", **fields}).json()

    def add_key(self, path, *rights):
        """Returns its primary secret."""
        self.put(path, rights=rights)
        return self.post(f"{path}/listKeys")["primaryKey"]

    def _send(self, method, path, **options):
        response = self.session.request(method, self.url + path, timeout=DEADLINE_S, **options)
        if not response.ok:
            raise Refused(response)
        return response
