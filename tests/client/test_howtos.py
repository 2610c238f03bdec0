"""The how-to pages' programs run as they are printed."""

import contextlib
import re
import sqlite3
from pathlib import Path

from tests.client.namespaces import two_namespaces

HOWTO = Path(__file__).parents[2] / "docs" / "howto"


def run_page(name):
    code = "".join(re.findall(r"```python\n(.*?)```", (HOWTO / name).read_text(), re.DOTALL))
    names = {}
    exec(code, names)
    if "database" in names:
        names["database"].close()


def test_the_pages_work(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with two_namespaces(tmp_path) as pair:
        for variable, namespace in zip(("EU_BUS", "US_BUS"), pair, strict=True):
            namespace.create_queue("orders")
            monkeypatch.setenv(variable, namespace.connection_string)
        run_page("use-two-namespaces.md")
        assert sorted(capsys.readouterr().out.splitlines()) == ["1 tea", "2 coffees"]
        run_page("send-through-an-outbox.md")
        run_page("process-exactly-once.md")
    with contextlib.closing(sqlite3.connect("ledger.db")) as ledger:
        assert ledger.execute("SELECT entry FROM ledger").fetchall() == [("450",)]
