"""Nodes of one cluster that start with different files."""

import os
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from trunkline.model.clock import Clock
from trunkline.server.config.file import read_config
from trunkline.server.config_history import apply_unless_superseded
from trunkline.server.errors import UserError

OLD = "queues.q.max_delivery_count = 5\nqueues.retired = {}\n"
NEW = "queues.q.max_delivery_count = 7\n"
HOUR_S = 3600


class Values(dict):
    async def shared(self, name):
        return self.get(name)

    async def share(self, name, value, *, replace=False):
        self[name] = value


@pytest.fixture
def start(node, tmp_path):
    values, namespace = Values(), SimpleNamespace(administration=node.administration, clock=Clock())

    async def start(name, text, age_s=-1):
        """Starts the node of that name, and returns the setting that then holds."""
        file = tmp_path / name / "bus.toml"
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"{text}server.advertise = '{name}'")
        os.utime(file, (time.time() - age_s,) * 2)
        await apply_unless_superseded(read_config(file), namespace, values, file.parent)
        return node.catalogue.find("q").description.max_delivery_count

    return start


async def test_an_old_file_undoes_nothing(node, start, caplog):
    assert await start("a", OLD, HOUR_S) == 5
    assert await start("b", OLD, HOUR_S) == 5
    assert await start("a", NEW) == 7
    await node.admin.delete("retired")
    assert await start("b", OLD, HOUR_S) == 7
    assert await start("b", OLD) == 7  # written anew by a deployment tool
    assert await start("new", OLD) == 7
    assert await start("a", OLD, HOUR_S) == 7  # put back from an old copy
    assert await start("c", "queues.q = {}\n", 2 * HOUR_S) == 7  # one that it never had
    assert node.catalogue.find("retired") is None
    assert caplog.messages.count("config.superseded") == 5


async def test_an_edit_applies_also_when_it_goes_back(start):
    await start("a", OLD)
    await start("a", NEW)
    assert await start("a", OLD) == 5
    assert await start("b", NEW) == 5
    assert await start("b", f"namespace.revision = 2\n{NEW}") == 7


async def test_the_file_in_force_is_applied_at_every_start(node, start):
    await start("a", NEW)
    queue = node.catalogue.find("q").description
    await node.admin.update("q", replace(queue, max_delivery_count=1))
    assert await start("b", f"# the same, but for a comment\n{NEW}", HOUR_S) == 7


async def test_a_refused_file_supersedes_nothing(start, caplog):
    await start("a", OLD)
    with pytest.raises(UserError):
        await start("b", "queues.q.requires_session = true\n")
    assert await start("a", OLD) == 5
    assert "config.superseded" not in caplog.messages
