"""Durations, times and message properties, as options give them."""

import json
import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from trunkline.server.errors import UserError
from trunkline.servicebus.spelling import read_duration


def parse_duration_ms(option: str, text: str) -> int:
    try:
        return read_duration(text)
    except ValueError:
        raise UserError(f"{option} takes a duration such as 30s or 1h30m, not {text!r}.") from None


def period(since: str | None, until: str | None) -> dict[str, Any]:
    """`--since` and `--until`, as the operations API takes them."""
    since_ms, until_ms = (
        None if text is None else max(parse_time_ms(option, text, ago=True), 0)
        for option, text in (("--since", since), ("--until", until))
    )
    if since_ms is not None and until_ms is not None and since_ms >= until_ms:
        raise UserError("--since must be earlier than --until. A duration counts back from now.")
    return {"since_ms": since_ms, "until_ms": until_ms}


def parse_time_ms(option: str, text: str, ago: bool = False) -> int:
    """A time with its zone, or a duration from now."""
    if "-" not in text:
        return int(time.time() * 1000) + parse_duration_ms(option, text) * (-1 if ago else 1)
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise UserError(
            f"{option} takes a duration such as 10m, or a time with its zone such as "
            f"2030-01-31T09:00Z, not {text!r}."
        )
    return round(moment.timestamp() * 1000)


def parse_properties(option: str, pairs: Sequence[str]) -> dict[str, Any]:
    """`name=text`, or `name:=5` for a number, true, false or null."""
    properties: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or not name.removesuffix(":"):
            raise UserError(f"{option} takes NAME=TEXT or NAME:=NUMBER, not {pair!r}.")
        if name.removesuffix(":") in properties:
            raise UserError(f"{option} gives {name.removesuffix(':')!r} twice.")
        properties[name.removesuffix(":")] = _scalar(option, text) if name.endswith(":") else text
    return properties


def _scalar(option: str, text: str) -> Any:
    try:
        value = json.loads(text)
        if not isinstance(value, list | dict) and (
            type(value) is not int or -(2**63) <= value < 2**63
        ):
            return value
    except (ValueError, RecursionError):
        pass
    raise UserError(f"{option}: after := comes a 64-bit number, true, false or null, not {text!r}.")
