"""On macOS only F_FULLFSYNC reaches the disk. No test runs there, so these stand in for it."""

import errno
import fcntl
import os
import sys
from pathlib import Path

import pytest

import trunkline
from trunkline.platforms import sync_file

ROOT = Path(trunkline.__file__).parent


@pytest.mark.parametrize(
    ("failure", "expected"),
    [(None, ["full"]), (errno.ENOTSUP, ["full", "plain"]), (errno.EIO, ["full", "raised"])],
)
def test_macos_gets_a_full_sync_and_its_failure_is_not_hidden(monkeypatch, failure, expected):
    calls = []

    def control(descriptor, command):
        assert (descriptor, command) == (7, 51)
        calls.append("full")
        if failure:
            raise OSError(failure, "")

    with monkeypatch.context() as macos:
        macos.setattr(sys, "platform", "darwin")
        macos.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        macos.setattr(fcntl, "fcntl", control)
        macos.setattr(os, "fsync", lambda _: calls.append("plain"))
        try:
            sync_file(7)
        except OSError:
            calls.append("raised")
    assert calls == expected


def test_no_module_syncs_in_another_way():
    sources = {str(path.relative_to(ROOT)): path.read_text() for path in ROOT.rglob("*.py")}
    syncing = [name for name, text in sources.items() if "os.fsync" in text or "fdatasync" in text]
    assert syncing == ["platforms.py"], "Use sync_file."
    for name, text in sources.items():
        if "sqlite3.connect(" in text:
            assert "fullfsync = ON" in text or "make_durable(" in text, name
