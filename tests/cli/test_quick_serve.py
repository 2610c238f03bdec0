"""`quick_serve` reads a line as Typer would, or leaves it to Typer."""

import pytest
import typer
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from trunkline.cli import quick_serve
from trunkline.cli.main import build_app

SERVE = typer.main.get_command(build_app("serve")).commands["serve"]
OPTIONS = [*quick_serve.SWITCHES, *quick_serve.VALUES]
TEXTS = ["0", "2", "64", "65", "65536", "-1", "+2", "2.0", " 2", "٣", "", "json", "JSON", "debug"]
TEXTS += [".", "new", __file__, "a=b", "~", "--help", "--"]

options, texts = st.sampled_from(OPTIONS), st.sampled_from(TEXTS)
words = st.tuples(options, texts) | st.tuples(st.builds("{}={}".format, options, texts) | options)


def test_it_knows_every_option_and_variable():
    """Add a new option to `quick_serve.VALUES`, or a line with it starts slowly."""
    assert {each.opts[0] for each in SERVE.params} == set(OPTIONS)
    assert {each.envvar for each in SERVE.params} == {None, quick_serve.STORE_VARIABLE}


def check(line, monkeypatch):
    quick = quick_serve.read_options(line)
    if quick is not None:
        read = []
        monkeypatch.setattr(quick_serve, "run", read.append)
        SERVE.main(line, standalone_mode=False)
        given = {n: v for n, v in read[0].items() if v not in (None, []) and v is not False}
        assert quick == given
    return quick


@pytest.mark.parametrize("option", quick_serve.VALUES)
def test_each_option_is_read_alike(option, monkeypatch):
    assert any([check([option, text], monkeypatch) for text in TEXTS])  # noqa: C419


@settings(suppress_health_check=list(HealthCheck))
@given(st.lists(words, max_size=3), st.sampled_from(["", " ", "postgresql://a postgresql://b"]))
def test_whole_lines_are_read_alike(monkeypatch, parts, variable):
    monkeypatch.setenv(quick_serve.STORE_VARIABLE, variable)
    check([word for part in parts for word in part], monkeypatch)
