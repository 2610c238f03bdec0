"""Tables and JSON for the terminal. Whatever a user or peer wrote stays text."""

import json
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]

# One long cell must not push the following columns of every other row off the screen.
_PADDING_MAX = 40


def printable(text: str) -> str:
    """Spells out what could steer a terminal: escape codes, line breaks, changes of direction."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def cell(value: Any) -> str:
    if value is None or value == {} or value == []:
        return "-"
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


class Table:
    """Rows may come in several lots. No cell is ever cut short."""

    def __init__(self, *headings: str) -> None:
        self._unprinted = [list(headings)] if any(headings) else []
        self._widths = [0] * len(headings)

    def lines(self, rows: Sequence[Sequence[Any]]) -> str:
        cells = self._unprinted + [[cell(value) for value in row] for row in rows]
        self._unprinted = []
        for row in cells:
            sizes = (min(len(text), _PADDING_MAX) for text in row)
            self._widths = list(map(max, self._widths, sizes))
        return "".join(
            "  ".join([*map(str.ljust, row[:-1], self._widths), row[-1]]) + "\n" for row in cells
        )


def write(output: str | bytes) -> None:
    sys.stdout.buffer.write(output.encode() if isinstance(output, str) else output)
    sys.stdout.buffer.flush()


def print_json(value: Any) -> None:
    write(json.dumps(value, indent=2) + "\n")


def tell(text: str) -> None:
    """A remark for the person, kept out of the output that a program may be reading."""
    typer.echo(printable(text), err=True)
