import re

import pytest

from tests.support.server import run_trunkline
from trunkline.amqp import decoder
from trunkline.cli.errors import CommandError
from trunkline.cli.main import COMMANDS
from trunkline.cli.target import find_target

TEXT = "Endpoint=sb://{}:1;SharedAccessKeyName=n;SharedAccessKey=k"


def test_the_version_says_whether_it_is_compiled():
    kind = "plain" if decoder.__file__.endswith(".py") else "compiled"
    assert re.fullmatch(rf"trunkline \S+ \({kind}\)\n", run_trunkline("--version").stdout)


def test_help_lists_every_command():
    shown = run_trunkline("--help").stdout
    assert [name for name in COMMANDS if f"\n  {name} " not in shown] == []


def test_a_failure_is_one_harmless_line(tmp_path):
    done = run_trunkline("connection-string", "--data", tmp_path / "a\nb\x1b[2J")
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert line.startswith("trunkline: No server has run on")
    assert line.isprintable()


def test_a_command_looks_at_its_flag_then_the_environment_then_the_default(tmp_path, monkeypatch):
    for variable in ("TRUNKLINE_CONNECTION_STRING", "TRUNKLINE_DATA"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with pytest.raises(CommandError, match="trunkline serve"):
        find_target()
    for name in ("trunkline", "named"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "connection-string").write_text(TEXT.format(name))
        (tmp_path / name / "ca.pem").touch()
    assert find_target().ca_file == tmp_path / "trunkline/ca.pem"
    monkeypatch.setenv("TRUNKLINE_CONNECTION_STRING", TEXT.format("remote"))
    assert (find_target().connection.host, find_target().ca_file) == ("remote", None)
    assert find_target(tmp_path / "named").connection.host == "named"
