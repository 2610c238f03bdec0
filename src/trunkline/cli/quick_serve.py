"""Reads a plain, correct `trunkline serve` line without Typer, which would be a third of a start.

`commands/serve.py` defines the options. A line that this is not sure of goes there, to be read or
refused, and a test holds that the two agree.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

from trunkline.server.config.settings import LogFormat, LogLevel, Settings

STORE_VARIABLE = "TRUNKLINE_STORE"
# Not settings, but what to do with them.
PROCESS_OPTIONS = ("config", "emulator", "testing", "until_eof")


def _checked(convert: Callable[[str], Any], is_right: Callable[[str], bool]) -> Callable[..., Any]:
    def read(text: str) -> Any:
        if not is_right(text):
            raise ValueError(text)
        return convert(text)

    return read


def _is_folder_or_new(text: str) -> bool:
    return not os.path.exists(text) or (os.path.isdir(text) and os.access(text, os.R_OK))


_NUMBER = _checked(int, lambda text: text.isascii() and text.isdigit())
_FILE = _checked(Path, lambda text: os.path.isfile(text) and os.access(text, os.R_OK))

SWITCHES = ("--allow-plain-text", "--testing", "--until-eof")
VALUES: dict[str, Callable[[str], Any]] = {
    "--data": _checked(Path, _is_folder_or_new),
    "--log-format": _checked(str, get_args(LogFormat).__contains__),
    "--log-level": _checked(str, get_args(LogLevel).__contains__),
    **dict.fromkeys(("--host", "--hostname", "--payloads", "--store", "--advertise"), str),
    **dict.fromkeys(("--config", "--emulator", "--tls-cert", "--tls-key"), _FILE),
    **dict.fromkeys(("--port", "--peer-port", "--stores", "--partitions"), _NUMBER),
    "--resource-manager-port": _NUMBER,
    **dict.fromkeys(("--workers", "--database-size-mb"), _NUMBER),
}
_REPEATED = {"--port": "ports", "--hostname": "hostnames", "--store": "store"}


def read_options(arguments: Sequence[str]) -> dict[str, Any] | None:
    """Those that were given, by the names of `serve`'s parameters. None if in any doubt."""
    options: dict[str, Any] = {}
    words = iter(arguments)
    try:
        for word in words:
            option, equals, text = word.partition("=")
            name = option.removeprefix("--").replace("-", "_")
            if word in SWITCHES:
                options[name] = True
                continue
            text = text if equals else next(words, "")
            if option not in VALUES or text[:1] in ("", "-"):
                return None
            if option in _REPEATED:
                options.setdefault(_REPEATED[option], []).append(VALUES[option](text))
            else:
                options[name] = VALUES[option](text)
        if urls := os.environ.get(STORE_VARIABLE, "").split():
            options.setdefault("store", urls)
        Settings().with_flags(**_flags(options))  # which knows their ranges
    except ValueError:
        return None
    return options


def run(options: dict[str, Any]) -> None:
    from trunkline.server.process import run_process  # --help does not need the server

    run_process(
        _flags(options),
        options.get("config"),
        options.get("emulator"),
        testing=options.get("testing", False),
        until_eof=options.get("until_eof", False),
    )


def _flags(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in PROCESS_OPTIONS}
