"""A hybrid connection in one namespace."""

import time
from collections.abc import Mapping, Sequence
from urllib.parse import quote, urlsplit

from trunkline.relay.dialling import CONNECT_TIMEOUT_S, dial
from trunkline.relay.errors import NotDelivered
from trunkline.relay.protocol import TOKEN_HEADER, climbs
from trunkline.relay.websocket import WebSocket
from trunkline.remote.endpoint import RELAY_SCOPE, TOKEN_LIFE_S, Endpoint, Token
from trunkline.servicebus.connection_string import ConnectionString
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.sas import make_token

# A connection string, an Endpoint, or the URL of a namespace that needs no token.
Namespace = str | Endpoint


class HybridConnection:
    def __init__(self, namespace: Namespace, name: str | None) -> None:
        endpoint = _endpoint(namespace) if isinstance(namespace, str) else namespace
        self._endpoint = endpoint.with_scope(RELAY_SCOPE)
        address = self._endpoint.address
        self.name = (name or address.entity_path or "").strip("/")
        if not self.name or climbs(self.name):
            raise ValueError("Name the hybrid connection, or give EntityPath in each string.")
        self.label = f"{address.netloc}/{self.name}"  # safe to show
        self.origin = address.http_url
        self.prefix = f"/{quote(self.name)}"
        self.tls = self._endpoint.tls

    async def token(self) -> Token | None:
        address, provider = self._endpoint.address, self._endpoint.tokens
        if address.key_name and address.key:
            # Microsoft's relay libraries sign this scheme, whichever they use.
            resource, expires_s = f"http://{address.netloc}/{self.name}", time.time() + TOKEN_LIFE_S
            text = make_token(resource, address.key_name, address.key, int(expires_s))
            return Token(text, expires_s)
        try:
            return await provider(self.name) if provider else None
        except Exception as error:  # one namespace's issuer being away must not stop the other
            raise NotDelivered(f"No token could be had ({type(error).__name__}).") from error

    def target(self, path: str) -> str:
        """`path` is what follows the name in a URL, with its query."""
        if climbs(path):
            raise ValueError("A relayed path may not contain '..'.")
        suffix = quote(path, safe="%/?:@!$&'()*+,;=[]")
        return self.prefix + (suffix if suffix[:1] in ("", "/", "?") else f"/{suffix}")

    async def open(
        self,
        action: str,
        path: str,
        headers: Mapping[str, str],
        subprotocols: Sequence[str] = (),
        timeout_s: float = CONNECT_TIMEOUT_S,
    ) -> WebSocket:
        target = self.target(path)
        url = f"{self.origin}/$hc{target}{'&' if '?' in target else '?'}sb-hc-action={action}"
        return await dial(
            url,
            self.tls,
            headers,
            subprotocols,
            timeout_s=timeout_s,
            ends_on_silence=action == "listen",
        )


def places(namespaces: Namespace | Sequence[Namespace], name: str | None) -> list[HybridConnection]:
    listed = [namespaces] if isinstance(namespaces, Namespace) else namespaces
    if not listed:
        raise ValueError("Give at least one namespace.")
    return [HybridConnection(namespace, name) for namespace in listed]


def token_headers(token: Token | None) -> dict[str, str]:
    return {TOKEN_HEADER: token.text} if token else {}


def _endpoint(text: str) -> Endpoint:
    if not text.startswith(("http://", "https://")):
        try:
            return Endpoint.from_connection_string(text)
        except BusError as error:
            raise ValueError(error.description) from None
    url = urlsplit(text)
    if not url.hostname:
        raise ValueError("A namespace's URL needs a host.")
    plain_text = url.scheme == "http"
    port = url.port or (80 if plain_text else None)
    name = url.path.strip("/") or None
    return Endpoint(ConnectionString(url.hostname, port, entity_path=name, plain_text=plain_text))
