from contextlib import closing
from http.client import HTTPConnection

from trunkline.servicebus.connection_string import ConnectionString


def request(connection_string, method, target, body=None, token=None):
    """Returns the status and the text."""
    connection = ConnectionString.parse(connection_string)
    headers = {"Authorization": connection.token("", 2**33) if token is None else token}
    if target.startswith("/$trunkline/key"):
        headers["Content-Type"] = "application/json"
    with closing(HTTPConnection(connection.host, connection.port)) as http:
        http.request(method, target, body, headers)
        response = http.getresponse()
        return response.status, response.read().decode()
