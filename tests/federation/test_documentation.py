"""The example runs, and the files that the manual shows are accepted."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import environment
from trunkline.federation.config import load

ROOT = Path(__file__).parents[2]
BUS = "Endpoint=sb://localhost:1;SharedAccessKeyName=k;SharedAccessKey=k"
KEY = "A" * 43
FILES = [
    pytest.param(page.read_text(), block, id=page.stem)
    for page in sorted(ROOT.glob("docs/**/*.md"))
    for block in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)
    if "[endpoints]" in block and "[tasks." in block and "claim" not in page.name
]


def test_the_example_fails_over():
    command = [sys.executable, ROOT / "examples/regions/failover.py"]
    lines = subprocess.check_output(command, text=True, env=environment()).splitlines()
    assert lines[-4:] == [
        "eu bills: order 1, order 2",
        "eu is killed. Billing fails over to us.",
        "us bills: order 3, order 4, order 5",
        "us sees: price during the outage",
    ]


@pytest.mark.parametrize(("page", "text"), FILES)
def test_a_file_in_the_manual_is_accepted(page, text, tmp_path, monkeypatch):
    for variable in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(variable, KEY if variable.endswith("KEY") else BUS)
    for name, content in re.findall(r"`([\w.]+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(content)
    (tmp_path / "tasks.toml").write_text(text)
    assert len(load(tmp_path / "tasks.toml").tasks) == len(re.findall(r"(?m)^\[tasks\.", text))
