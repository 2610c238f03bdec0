"""Tables, JSON and questions on the terminal. Whatever a user or peer wrote stays text."""

import json
import sys
from collections.abc import Sequence
from typing import Any

import typer

from trunkline.platforms import is_file, sync_file
from trunkline.server.errors import UserError

# One long cell must not push the following columns of every other row off the screen.
_PADDING_MAX = 40


def printable(text: str) -> str:
    """Spells out what could steer a terminal: escape codes, line breaks, changes of direction."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def cell(value: Any) -> str:
    if value is None or value == {} or value == []:
        return "-"
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


class Table:
    """Can be printed page by page, with the headings once. No cell is ever cut short."""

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


def json_lines(items: Sequence[Any]) -> str:
    return "".join(json.dumps(item) + "\n" for item in items)


def sync_output() -> None:
    """If standard output is a file, put what was written on the disk."""
    if is_file(sys.stdout.fileno()):
        sync_file(sys.stdout.fileno())


def print_list(columns: Sequence[str], items: list[dict[str, Any]], as_json: bool) -> None:
    """JSON has every field, and the table only these columns."""
    if as_json:
        print_json(items)
    else:
        table = Table(*(column.upper() for column in columns))
        write(table.lines([[item[column] for column in columns] for item in items]))


def print_fields(item: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(item)
    else:
        write(Table("", "").lines(list(item.items())))


def print_result(item: dict[str, Any], sentence: str, as_json: bool) -> None:
    if as_json:
        print_json(item)
    else:
        write(printable(sentence) + "\n")


def tell(text: str) -> None:
    """A remark for the person, kept out of the output that a program may be reading."""
    typer.echo(printable(text), err=True)


def confirm(question: str, yes: bool, verb: str = "deleted") -> None:
    try:
        if yes or typer.confirm(printable(question), err=True):
            return
    except typer.Abort:
        tell("")
    raise UserError(f"Nothing was {verb}. In a script, pass --yes.")
