"""A client of the Atom administration API.

An answer from the namespace raises BusError. No answer raises Unavailable or OutcomeUnknown.
"""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
from yarl import URL

from trunkline.remote.endpoint import Endpoint
from trunkline.remote.errors import OutcomeUnknown, unreachable
from trunkline.servicebus import atom
from trunkline.servicebus.addresses import resource_path
from trunkline.servicebus.atom import EntityReport
from trunkline.servicebus.entities import EntityDescription
from trunkline.servicebus.errors import BusError, Fault, entity_not_found, ignoring
from trunkline.servicebus.rule_descriptions import Rule

T = TypeVar("T")

_API_VERSION = "2021-05"
_PAGE_SIZE = 100


class RemoteAdministration:
    """A subscription's path is `topic/Subscriptions/name`. A forward's target is a path too.

    With a `version`, which only Trunkline gives, a change is refused if that has been replaced.
    """

    def __init__(self, endpoint: Endpoint, timeout_s: float = 60) -> None:
        self._endpoint = endpoint
        self._http = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(timeout_s))
        self._date, self._dated_at = "", 0.0

    def now_ms(self) -> int:
        """By the namespace's clock, to about a second. By ours until it has answered."""
        date = parsedate_tz(self._date)
        now_s = time.time() if date is None else mktime_tz(date) + time.monotonic() - self._dated_at
        return int(now_s * 1000)

    async def close(self) -> None:
        await self._http.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def find(self, path: str) -> EntityReport | None:
        with ignoring(Fault.NOT_FOUND):
            return _entity(await self._call("GET", path))
        return None

    async def get(self, path: str) -> EntityReport:
        return _found(await self.find(path), path)

    async def create(
        self, path: str, description: EntityDescription, rule: Rule | None = None
    ) -> EntityReport:
        """`rule` is a new subscription's first rule, in place of the one that matches all."""
        body = atom.description_entry(self._with_urls(description), rule)
        headers = await self._forwarding_headers(description)
        return _found(_entity(await self._call("PUT", path, body, headers)), path)

    async def update(
        self,
        path: str,
        description: EntityDescription,
        previous: EntityDescription,
        version: str | None = None,
    ) -> EntityReport:
        body = atom.description_entry(self._with_urls(description), previous=previous)
        headers = await self._forwarding_headers(description) | _if_match(version)
        return _found(_entity(await self._call("PUT", path, body, headers)), path)

    async def delete(self, path: str, version: str | None = None) -> None:
        await self._call("DELETE", path, headers=_if_match(version) if version else None)

    async def is_premium(self) -> bool:
        return atom.parse_tier(await self._call("GET", "$namespaceinfo")) == "Premium"

    async def queues(self) -> list[EntityReport]:
        return await self._list("$Resources/Queues", _entities)

    async def topics(self) -> list[EntityReport]:
        return await self._list("$Resources/Topics", _entities)

    async def hybrid_connections(self) -> list[EntityReport]:
        return await self._list("$Resources/HybridConnections", _entities)

    async def subscriptions(self, topic: str) -> list[EntityReport]:
        return await self._list(f"{topic}/Subscriptions", _entities)

    async def rules(self, subscription: str) -> list[Rule]:
        return await self._list(f"{subscription}/Rules", atom.parse_rule_feed)

    async def rule(self, subscription: str, name: str) -> Rule:
        path = _rule_path(subscription, name)
        return _found(atom.parse_rule(await self._call("GET", path)), path)

    async def add_rule(self, subscription: str, rule: Rule) -> None:
        await self._call("PUT", _rule_path(subscription, rule.name), atom.rule_entry(rule))

    async def update_rule(self, subscription: str, rule: Rule, version: str | None = None) -> None:
        path = _rule_path(subscription, rule.name)
        await self._call("PUT", path, atom.rule_entry(rule), _if_match(version))

    async def remove_rule(self, subscription: str, name: str, version: str | None = None) -> None:
        headers = _if_match(version) if version else None
        await self._call("DELETE", _rule_path(subscription, name), headers=headers)

    async def put_json(self, path: str, document: object) -> None:
        """For Trunkline's own resources, under `$trunkline/`."""
        headers = {"Content-Type": "application/json"}
        await self._call("PUT", path, json.dumps(document).encode(), headers)

    async def get_json(self, path: str, **query: str) -> Any:
        return await self._call_json("GET", path, f"&{urlencode(query)}" if query else "")

    async def _call_json(self, method: str, path: str, query: str = "") -> Any:
        return read_json(await self._call(method, path, query=query))

    async def _list(self, path: str, parse: Callable[[bytes], list[T]]) -> list[T]:
        items: list[T] = []
        while True:
            query = f"&$skip={len(items)}&$top={_PAGE_SIZE}"
            page = parse(await self._call("GET", path, query=query))
            items += page
            if len(page) < _PAGE_SIZE:
                return items

    def _with_urls(self, description: EntityDescription) -> EntityDescription:
        """Azure takes the target of a forward only as an absolute URL."""
        base = f"sb://{self._endpoint.address.netloc}"
        return _respelt(description, lambda target: f"{base}/{resource_path(target)}")

    async def _forwarding_headers(self, description: EntityDescription) -> dict[str, str]:
        targets = {
            "ServiceBusSupplementaryAuthorization": description.forward_to,
            "ServiceBusDlqSupplementaryAuthorization": description.forward_dead_letters_to,
        }
        return {
            header: await self._authorization(resource_path(target))
            for header, target in targets.items()
            if target
        }

    async def _authorization(self, path: str) -> str:
        if self._endpoint.tokens is None:
            raise BusError(Fault.ARGUMENT, "A plain AMQP broker has no administration API.")
        token = await self._endpoint.tokens(path)
        return token.text if token.is_sas else f"Bearer {token.text}"

    async def _call(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: dict[str, str] | None = None,
        query: str = "",
    ) -> bytes:
        # A query, or such a segment, is dropped on the way, which would name another entity.
        if "?" in path or not all(segment.strip(".") for segment in path.split("/")):
            raise BusError(Fault.ARGUMENT, f"'{path}' is not a valid name.")
        base = self._endpoint.address.http_url
        url = URL(
            f"{base}/{quote(path, safe='/$')}?api-version={_API_VERSION}{query}", encoded=True
        )
        scope = "" if path.startswith("$") else path
        headers = (headers or {}) | {"Authorization": await self._authorization(scope)}
        if body is not None:
            headers.setdefault("Content-Type", atom.ENTRY_TYPE)
        tls = self._endpoint.tls or True
        try:
            async with self._http.request(
                method, url, data=body, headers=headers, ssl=tls, allow_redirects=False
            ) as response:
                self._date, self._dated_at = response.headers.get("Date", ""), time.monotonic()
                document = await response.read()
        except aiohttp.ClientConnectorCertificateError as error:
            raise unreachable(base, error.certificate_error) from None  # type: ignore[arg-type]
        except aiohttp.ClientConnectorError as error:
            raise unreachable(base, error.os_error) from None
        except (aiohttp.ClientError, TimeoutError):
            description = f"{base} did not answer. The request may have taken effect."
            raise OutcomeUnknown(Fault.TIMEOUT, description) from None
        if response.status >= 300:
            raise self._refusal(response.status, document)
        return document

    def _refusal(self, status: int, document: bytes) -> BusError:
        return atom.parse_error(status, document)


def _if_match(version: str | None) -> dict[str, str]:
    return {"If-Match": f'"{version}"' if version else "*"}


def _respelt(description: EntityDescription, spell: Callable[[str], str]) -> EntityDescription:
    to, dead_to = description.forward_to, description.forward_dead_letters_to
    return replace(
        description, forward_to=to and spell(to), forward_dead_letters_to=dead_to and spell(dead_to)
    )


def _with_names(report: EntityReport) -> EntityReport:
    return replace(report, description=_respelt(report.description, resource_path))


def _entity(document: bytes) -> EntityReport | None:
    report = atom.parse_entity(document)
    return report and _with_names(report)


def _entities(document: bytes) -> list[EntityReport]:
    return [_with_names(report) for report in atom.parse_entity_feed(document)]


def read_json(document: bytes) -> Any:
    """The answer of one of Trunkline's own routes."""
    try:
        return json.loads(document)
    except ValueError:
        raise not_trunkline() from None


def not_trunkline() -> BusError:
    return BusError(Fault.NOT_IMPLEMENTED, "This works only on a namespace of Trunkline's.")


def _rule_path(subscription: str, name: str) -> str:
    if "/" in name:
        raise BusError(Fault.ARGUMENT, f"'{name}' is not a valid name for a rule.")
    return f"{subscription}/Rules/{name}"


def _found(item: T | None, path: str) -> T:
    if item is None:
        raise entity_not_found(path)
    return item
