"""Installs Trunkline as a user would, outside the checkout, and runs the README's examples."""

import re
import shutil
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support import server
from tests.support.server import Server
from tests.system.docs.quickstart import follow_the_readme
from tests.system.docs.terminal import Terminal
from tests.system.packaging.wheels import ROOT, build_wheel, compiled_wheel, run

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

PINS = ROOT / "requirements-dev.txt"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return compiled_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def scripts(tmp_path, monkeypatch):
    """The `bin` folder of a new, empty venv, which `Server` then runs Trunkline from."""
    venv.create(tmp_path / ".venv", with_pip=True)
    scripts = tmp_path / ".venv/bin"
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setattr(server, "TRUNKLINE", [scripts / "trunkline"])
    return scripts


def install(scripts, requirement, **variables):
    options = ["--no-compile", "--constraint", PINS]
    run(scripts / "pip", "install", *options, requirement, "azure-servicebus", **variables)


def binaries(scripts):
    return list(scripts.parent.glob("lib/*/site-packages/trunkline/**/*.so"))


def check_readme_examples():
    with Server(Path.cwd() / "data") as running:
        follow_the_readme(Terminal(Path.cwd(), TRUNKLINE_DATA=str(running.folder)))


def test_the_wheel_is_compiled_and_runs_the_readme(wheel, scripts):
    install(scripts, wheel)

    assert binaries(scripts)
    assert "(compiled)" in run(scripts / "trunkline", "--version")
    check_readme_examples()


def test_a_git_url_installs_without_a_compiler_and_runs_the_readme(scripts, monkeypatch):
    (scripts / "git").symlink_to(shutil.which("git"))
    monkeypatch.delenv("CC", raising=False)
    install(scripts, f"git+{ROOT.as_uri()}", PATH=str(scripts))

    assert not binaries(scripts)
    assert "(plain)" in run(scripts / "trunkline", "--version")
    check_readme_examples()


def test_the_wheel_holds_every_file_of_the_package(wheel):
    tracked = run("git", "-C", ROOT / "src", "ls-files", "trunkline").splitlines()

    with zipfile.ZipFile(wheel) as archive:
        assert tracked and set(tracked) - set(archive.namelist()) == set()


def test_code_that_does_not_compile_fails_the_build(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "src/trunkline", source / "src/trunkline")
    for file in ROOT.glob("*.*"):
        if file.is_file():
            shutil.copy(file, source)
    hot_module = re.search(r'HOT_MODULES = \[\s*"(.+?)"', (ROOT / "setup.py").read_text())[1]
    with (source / "src/trunkline" / hot_module).open("a") as module:
        module.write("\nBROKEN: int = 'text'\n")

    with pytest.raises(AssertionError, match="Incompatible types in assignment"):
        build_wheel(source, tmp_path)
