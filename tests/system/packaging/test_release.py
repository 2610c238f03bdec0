"""The release workflow, judged without GitHub. Needs .ci/install/packaging.sh."""

import re

import pytest

from tests.system.packaging.wheels import ROOT, TOOLS, UV, run

pytestmark = pytest.mark.servers

WORKFLOW = ROOT / ".github/workflows/release.yml"


def actionlint(file):
    programs = TOOLS / "actionlint/bin"
    run(programs / "actionlint", "-shellcheck", programs / "shellcheck", file)


def test_actionlint_accepts_the_workflow():
    actionlint(WORKFLOW)


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [("matrix.arch", "matrix.cpu", '"cpu" is not defined'), ('"$image"', "$image$1", "SC2086")],
)
def test_actionlint_would_find_a_mistake(tmp_path, right, wrong, said):
    (tmp_path / "release.yml").write_text(WORKFLOW.read_text().replace(right, wrong))
    with pytest.raises(AssertionError, match=said):
        actionlint(tmp_path / "release.yml")


@pytest.mark.parametrize("platform", ["linux", "macos", "windows"])
def test_cibuildwheel_would_build_one_wheel_for_each_python(platform):
    (pinned,) = re.findall(r"cibuildwheel==\S+", WORKFLOW.read_text())
    tool = [*UV, "tool", "run", "--python", TOOLS / "newest/bin/python", pinned]
    builds = run(*tool, "--print-build-identifiers", "--platform", platform, ROOT).split()

    pythons = {each.partition("-")[0] for each in builds}
    assert len(pythons) == len(builds)
    assert {"cp311", "cp315"} <= pythons
