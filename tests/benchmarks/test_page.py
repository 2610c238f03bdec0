import re
import shutil
from pathlib import Path

import pytest

from benchmarks import page
from benchmarks.results import Results
from benchmarks.sections import SECTIONS
from benchmarks.workloads import WORKLOADS, workers

PAGE = Path(__file__).parents[2] / "docs/performance.md"


@pytest.fixture
def copy(tmp_path):
    return Path(shutil.copy(PAGE, tmp_path))


def write(copy, section, **facts):
    results = Results()
    results.add("throughput", "trunkline", {"msg/s": {"trunkline": 4321, "rabbitmq": 1000}})
    results.add("crossing", "trunkline", {workers.CPU_US: {workers.NEAR: 9, workers.FAR: 12}})
    page.write(copy, section, results, facts)


def between(text, name):
    return re.search(f"<!-- {name} -->\n(.*)\n<!-- /{name} -->", text, re.DOTALL)[1]


def settings(copy):
    return between(copy.read_text("utf-8"), page.SETTING).splitlines()[2:]


def test_the_command_writes_every_table_of_figures_on_the_page():
    page.check(PAGE)
    text = PAGE.read_text("utf-8")
    for name, section in SECTIONS.items():
        assert set(section.plan.workloads) <= set(WORKLOADS)
        text = text.replace(between(text, name), "")
    assert "--:" not in text


def test_a_section_is_rewritten_with_its_chart_and_the_others_stay(copy):
    write(copy, "peers")

    before, after = PAGE.read_text("utf-8"), copy.read_text("utf-8")
    assert [name for name in SECTIONS if between(before, name) != between(after, name)] == ["peers"]
    assert "| throughput | msg/s | 4,321 | 1,000 | 4.32 |" in between(after, "peers")
    assert ">4,321<" in copy.with_name("peers.svg").read_text("utf-8")


def test_a_section_redone_on_another_machine_is_told_apart(copy):
    for name in SECTIONS:
        write(copy, name, machine="small", system="Linux")
    assert settings(copy) == ["| machine | small | all |", "| system | Linux | all |"]

    write(copy, "backlog", machine="large", system="Linux")

    others = ", ".join(name for name in SECTIONS if name != "backlog")
    assert settings(copy) == [
        f"| machine | small | {others} |",
        "| machine | large | backlog |",
        "| system | Linux | all |",
    ]


def test_a_page_without_a_marker_is_refused(copy):
    copy.write_text(PAGE.read_text("utf-8").replace("<!-- /scale -->", ""), "utf-8")
    with pytest.raises(ValueError, match="no <!-- scale --> and <!-- /scale -->"):
        page.check(copy)
