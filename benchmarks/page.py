"""Writes a section's results into the performance page, between its markers.

What the figures were measured on stands once, in a table that says for which sections each fact
holds. So a section that is redone alone, on another machine or release, changes no other's facts.
"""

import re
import textwrap
from collections import defaultdict
from pathlib import Path

from benchmarks.chart import chart
from benchmarks.results import Results, table
from benchmarks.sections import SECTIONS

SETTING = "setting"
_ALL = "all"

Facts = dict[str, str]


def check(page: Path) -> None:
    """Raises OSError or ValueError now, rather than after minutes of measuring."""
    text = page.read_text("utf-8")
    for name in (SETTING, *SECTIONS):
        _split(text, name)


def write(page: Path, name: str, results: Results, facts: Facts) -> None:
    section, text = SECTIONS[name], page.read_text("utf-8")
    rounds = results.rounds
    caption = f"Section `{name}`, {f'medians of {rounds} rounds' if rounds > 1 else 'one round'}:"
    paragraphs = [caption, results.markdown()]
    if section.remark:
        paragraphs.append(textwrap.fill(section.remark(results), 100))
    text = _replace(text, name, "\n\n".join(paragraphs))
    settings = _read_settings(_split(text, SETTING)[1]) | {name: facts}
    page.write_text(_replace(text, SETTING, _settings_table(settings)), "utf-8")
    if section.chart:
        page.with_name(section.chart).write_text(chart(results), "utf-8")


def _split(text: str, name: str) -> tuple[str, ...]:
    """What is before, between and after the markers. They stay with the outer parts."""
    begin, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    if not (parts := re.fullmatch(f"(.*{begin})(.*)({end}.*)", text, re.DOTALL)):
        raise ValueError(f"The page has no {begin} and {end}.")
    return parts.groups()


def _replace(text: str, name: str, body: str) -> str:
    before, _, after = _split(text, name)
    return f"{before}\n{body}\n{after}"


def _read_settings(markdown: str) -> dict[str, Facts]:
    settings: dict[str, Facts] = defaultdict(dict)
    for line in markdown.strip().splitlines()[2:]:
        label, value, names = (cell.strip() for cell in line.strip("|").split("|"))
        for name in SECTIONS if names == _ALL else names.split(", "):
            settings[name][label] = value
    return settings


def _settings_table(settings: dict[str, Facts]) -> str:
    holders: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in SECTIONS:
        for label, value in settings.get(name, {}).items():
            holders[label][value].append(name)
    rows = [
        [label, value, _ALL if names == list(SECTIONS) else ", ".join(names)]
        for label, values in holders.items()
        for value, names in values.items()
    ]
    return table([["what", "measured with", "sections"], ["---"] * 3, *rows])
