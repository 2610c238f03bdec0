"""A node as a process: its files and environment, its limits, what it prints, and its signals."""

import gc
import logging
import os
import signal
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trunkline import platforms
from trunkline.server.certificates import expect_authority
from trunkline.server.config.settings import Settings
from trunkline.server.errors import UserError
from trunkline.server.folder import data_folder
from trunkline.server.logs import configure_logs
from trunkline.server.modes import EMULATOR_PORT, Mode
from trunkline.server.signals import call_when_asked_to_stop

if TYPE_CHECKING:
    from trunkline.server.config.declarations import Config

_INPUT_WAIT_S = 0.25

_log = logging.getLogger(__name__)


def run_process(
    flags: dict[str, Any],
    config_file: Path | None,
    emulator_file: Path | None,
    *,
    testing: bool = False,
    until_eof: bool = False,
) -> None:
    if config_file or emulator_file:
        from trunkline.server.config.file import read_config, read_emulator_config

        gc.enable()  # a large file makes garbage
    configs = [read_config(config_file)] if config_file else []
    settings = configs[0].settings if configs else Settings()
    if testing:  # the file may be a real server's, used here for its entities
        settings = replace(settings, data=None, payloads=None, workers=1)
    try:
        settings = settings.with_flags(**flags)
    except ValueError as error:
        raise UserError(str(error)) from None
    configure_logs(settings.log_format, settings.log_level)
    os.umask(0o077)
    platforms.raise_open_files_limit()
    if settings.workers > 1 and platforms.WHY_NO_WORKERS:
        raise UserError(f"--workers is for Linux and macOS: {platforms.WHY_NO_WORKERS}.")
    if settings.store and platforms.WHY_NO_CLUSTER:
        raise UserError(f"--store is for Linux and macOS: {platforms.WHY_NO_CLUSTER}.")
    with ExitStack() as exits:
        if emulator_file and settings.store:
            raise UserError("--emulator's key is public, so it cannot open a --store.")
        if testing and settings.store:
            raise UserError("--testing could erase a --store (or TRUNKLINE_STORE): give none.")
        if testing and settings.workers > 1:
            raise UserError("--testing moves one process's clock, so it cannot have --workers.")
        if (emulator_file or testing) and not settings.data:
            prefix = "trunkline-testing-" if testing else "trunkline-emulator-"
            folder = exits.enter_context(tempfile.TemporaryDirectory(prefix=prefix))
            settings = replace(settings, data=Path(folder))
        if emulator_file:
            configs.append(read_emulator_config(emulator_file))
            mode = Mode.emulator(_emulator_port())
            settings = replace(settings, allow_plain_text=True)
        else:
            mode = Mode(key=os.environ.get("TRUNKLINE_KEY", "").strip() or None)
        for config in configs:
            mode = replace(mode, namespace_name=config.namespace_name or mode.namespace_name)
        if until_eof:
            threading.Thread(target=_stop_at_eof, daemon=True).start()
        if settings.workers == 1 and not settings.store:
            expect_authority(data_folder(settings.data))
        _serve(settings, replace(mode, is_testing=testing), configs)


def _serve(settings: Settings, mode: Mode, configs: "list[Config]") -> None:
    # Most of a start, during which the authority is made.
    from trunkline.server.serving import Greeting, Plan, run_until_stopped, serve_here
    from trunkline.server.welcome import EMULATOR_READY

    premium = any(config.premium for config in configs)
    configured = {k: v for config in configs for k, v in config.configured().items()}
    plan = Plan(settings, mode, configs, premium, configured)

    def announce(greeting: Greeting) -> None:
        _log.info("server.ready", extra=greeting.facts)
        if plan.settings.log_format == "text" or sys.stdout.isatty():
            print(greeting.text, flush=True)
        if plan.mode.is_testing:
            _log.warning("server.testing", extra={"controls": "/$trunkline/testing/"})
        if plan.mode.is_emulator:
            print(EMULATOR_READY, flush=True)
        platforms.tell_systemd(b"READY=1")

    if plan.settings.workers == 1:
        serving = serve_here(plan)
    else:
        from trunkline.server.supervisor import serve_by_workers

        serving = serve_by_workers(plan)
    run_until_stopped(
        serving, call_when_asked_to_stop, announce, lambda: _log.info("server.stopping")
    )
    _log.info("server.stopped")


def _stop_at_eof() -> None:
    with suppress(OSError):
        while platforms.read_if_ready(0, 4096, _INPUT_WAIT_S) != b"":
            pass
    signal.raise_signal(signal.SIGTERM)


def _emulator_port() -> int:
    text = os.environ.get("EMULATOR_HTTP_PORT") or str(EMULATOR_PORT)
    if not (text.isdecimal() and int(text) <= 65535):
        raise UserError("EMULATOR_HTTP_PORT must be a number from 0 to 65535.")
    return int(text)
