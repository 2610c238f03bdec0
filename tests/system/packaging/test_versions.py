"""Runs smoke.py at both ends of what pyproject.toml allows. Needs .ci/install/packaging.sh."""

import shutil
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.system.packaging.wheels import ROOT, TOOLS, UV, run

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST_PYTEST = "pytest==7.0.0"


@pytest.fixture(scope="module")
def plain_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    python = TOOLS / "oldest/bin/python"
    run(*UV, "build", "--wheel", "--python", python, "--out-dir", folder, ROOT, CC="false")
    (wheel,) = folder.glob("*-none-any.whl")
    return wheel


def floors():
    """Every dependency, those of the extras too, held at exactly its lower bound."""
    lists = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
    for each in (Requirement(text) for texts in lists for text in texts):
        if each.name != "trunkline" and (not each.marker or each.marker.evaluate()):
            (floor,) = (bound.version for bound in each.specifier if bound.operator == ">=")
            yield f"{each.name}=={floor}"


def smoke(folder, python, *requirements):
    run(*UV, "venv", "--python", TOOLS / python / "bin/python", folder / "venv")
    scripts = folder / "venv/bin"
    run(*UV, "pip", "install", "--python", scripts / "python", *requirements)
    test = shutil.copy(Path(__file__).with_name("smoke.py"), folder)

    # Bytecode is kept, or each command would compile all that it imports.
    variables = {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}
    assert "(plain)" in run(scripts / "trunkline", "--version", **variables)
    assert "5 passed" in run(scripts / "pytest", f"--basetemp={folder / 'tmp'}", test, **variables)


def test_the_lowest_versions_on_the_oldest_python(plain_wheel, tmp_path):
    extras = ",".join(PROJECT["optional-dependencies"])
    smoke(tmp_path, "oldest", f"{plain_wheel}[{extras}]", OLDEST_PYTEST, *floors())


def test_the_newest_versions_on_the_newest_python(plain_wheel, tmp_path):
    smoke(tmp_path, "newest", f"{plain_wheel}[client]", "pytest")
