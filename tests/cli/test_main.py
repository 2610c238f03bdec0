import re

import pytest

from tests.support.server import run_trunkline
from trunkline.amqp import decoder
from trunkline.cli.main import COMMANDS
from trunkline.cli.target import find_target
from trunkline.server.errors import UserError
from trunkline.servicebus.redaction import without_secrets

pytestmark = pytest.mark.cold_start

TEXT = "Endpoint=sb://{}:1;SharedAccessKeyName=n;SharedAccessKey=s3cret"
URL = "postgresql://me:s3cret@127.0.0.1:1/bus"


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


@pytest.mark.parametrize(
    "arguments",
    [
        ["serve", URL],
        ["serve", "--port", URL],
        ["serve", "--config", URL],
        ["serve", f"--stor={URL}"],
        ["restore", URL],
        ["serve", "--port", "0", "--data", URL],
        ["queue", TEXT.format("host")],
        [TEXT.format("host")],
    ],
    ids=lambda arguments: " ".join(each[:10] for each in arguments),
)
def test_a_secret_typed_in_the_wrong_place_is_not_echoed(arguments, tmp_path):
    done = run_trunkline(*arguments, cwd=tmp_path)
    assert done.returncode in (1, 2)
    assert done.stderr
    assert "s3cret" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql://me:s3@c/r:et@db/x", "postgresql://me:***@db/x"),
        ("postgresql://me@corp:s3cret@db/x", "postgresql://me@corp:***@db/x"),
        ("postgresql://db/x?password=s3&cret now", "postgresql://db/x?password=*** now"),
        ("host=db password = 's3 cret' user=me", "host=db password = *** user=me"),
        ("sharedaccesskey=s3&c@ret=;EntityPath=q", "sharedaccesskey=***;EntityPath=q"),
        ("AccountName=a;AccountKey=s3cret==", "AccountName=a;AccountKey=***"),
        ("https://a/b?sv=1&sig=s3cret&se=2", "https://a/b?sv=1&sig=***&se=2"),
        ("sb://host:5672/q of me@corp;SharedAccessKeyName=n", None),
    ],
)
def test_only_the_secret_is_hidden(text, shown):
    assert without_secrets(text) == (shown or text)


def test_a_command_looks_at_its_flag_then_the_environment_then_the_default(tmp_path, monkeypatch):
    for variable in ("TRUNKLINE_CONNECTION_STRING", "TRUNKLINE_DATA"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with pytest.raises(UserError, match="trunkline serve"):
        find_target()
    for name in ("trunkline", "named"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "connection-string").write_text(TEXT.format(name))
        (tmp_path / name / "ca.pem").touch()
    assert find_target().ca_file == tmp_path / "trunkline/ca.pem"
    monkeypatch.setenv("TRUNKLINE_CONNECTION_STRING", TEXT.format("remote"))
    assert (find_target().connection.host, find_target().ca_file) == ("remote", None)
    assert find_target(tmp_path / "named").connection.host == "named"
