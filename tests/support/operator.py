"""A plain HTTP client of the operations API, which shares no code with ours."""

import json
import urllib.error
import urllib.parse
import urllib.request


class ApiError(Exception):
    def __init__(self, status, document):
        super().__init__(f"{status}: {document}")
        self.status = status
        self.document = document


class Operator:
    def __init__(self, server, authorization=None):
        self.server = server
        self.authorization = server.token() if authorization is None else authorization

    def fetch(self, method, path, body=None, headers=()):
        sent = {"Content-Type": "application/json", "Authorization": self.authorization}
        sent = {name: value for name, value in (sent | dict(headers)).items() if value}
        request = urllib.request.Request(
            f"{self.server.url}/$trunkline/{path}", body, sent, method=method
        )
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                return response.read()
        except urllib.error.HTTPError as error:
            with error:
                raise ApiError(error.code, error.read().decode()) from None

    def call(self, method, path, **fields):
        if method in ("GET", "DELETE"):
            return json.loads(self.fetch(method, f"{path}?{urllib.parse.urlencode(fields)}"))
        return json.loads(self.fetch(method, path, json.dumps(fields).encode()))

    def get(self, path, **fields):
        return self.call("GET", path, **fields)

    def post(self, path, **fields):
        return self.call("POST", path, **fields)

    def legs(self, operation, entity, cursor=None, **fields):
        while True:
            reply = self.post(operation, entity=entity, cursor=cursor, **fields)
            yield reply
            if (cursor := reply["cursor"]) is None:
                return

    def walk(self, operation, entity, **fields):
        """How many messages matched in all."""
        return sum(leg["matched"] for leg in self.legs(operation, entity, **fields))

    def search(self, entity, **fields):
        return [m for leg in self.legs("search", entity, **fields) for m in leg["messages"]]

    def bodies(self, entity, **fields):
        return [message["body"] for message in self.search(entity, **fields)]

    def create(self, entity, kind="queue", **settings):
        self.post("entity", entity=entity, kind=kind, settings=settings)
        return entity

    def send(self, entity, body="", **fields):
        return self.post("send", entity=entity, message={"body": body, **fields})

    def levels(self, entity):
        return self.get("entity", entity=entity)["levels"]
