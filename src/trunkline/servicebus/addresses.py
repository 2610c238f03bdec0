"""The names of entities and their nodes, in the many spellings that the SDKs send."""

import re
from collections.abc import Collection
from enum import IntEnum
from typing import NamedTuple
from urllib.parse import unquote

TEMPORARY_PREFIX = "$temporary"  # the first segment of a temporary queue's or topic's path


class SubQueue(IntEnum):
    MAIN = 0
    DEAD = 1
    TRANSFER_DEAD = 2

    @property
    def suffix(self) -> str:
        return ("", "/$DeadLetterQueue", "/$Transfer/$DeadLetterQueue")[self]


class Address(NamedTuple):
    path: str  # of the queue, topic or subscription, in the letter case that it came in
    sub_queue: SubQueue = SubQueue.MAIN
    management: bool = False

    @property
    def node(self) -> str:
        """The path with its sub-queue: what a token must cover."""
        return self.path + self.sub_queue.suffix

    def __str__(self) -> str:
        return f"{self.node}/$management".lstrip("/") if self.management else self.node


_SCHEME_AND_HOST = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://[^/?#]*")


def resource_path(text: str, hosts: Collection[str] = ()) -> str:
    """The path that a URL or a bare name stands for; empty for the whole namespace.

    Without a scheme, `orders.eu/x` may begin with a host or with an entity's name. It counts as a
    host only if it has a port or is among `hosts` (lower case), because mistaking a name for a
    host would widen a token to the whole namespace.
    """
    if url := _SCHEME_AND_HOST.match(text):
        text = text[url.end() :]
    else:
        first, _, rest = text.partition("/")
        if ":" in first or first.lower() in hosts:
            text = rest
    return unquote(text.partition("?")[0]).strip("/")


def parse_address(text: str) -> Address:
    """Read the address of a link, such as `amqps://host/orders/$DeadLetterQueue`."""
    path, management = _without(resource_path(text), "/$management")
    for sub_queue in (SubQueue.TRANSFER_DEAD, SubQueue.DEAD):
        parent, found = _without(path, sub_queue.suffix)
        if found:
            return Address(parent, sub_queue, management)
    return Address(path, SubQueue.MAIN, management)


def covers(scope: str, path: str) -> bool:
    """Whether `path` is `scope` or lies beneath it, by whole segments and ignoring case."""
    return not scope or f"{path.lower()}/".startswith(f"{scope.lower()}/")


def subscription_path(topic: str, subscription: str) -> str:
    return f"{topic}/Subscriptions/{subscription}"


def _without(path: str, suffix: str) -> tuple[str, bool]:
    if f"/{path}"[-len(suffix) :].lower() == suffix.lower():
        return path[: -len(suffix)], True
    return path, False
