"""LIKE in one pass over the text, whatever the pattern.

A regular expression would backtrack: `%a%a%a%a%b` takes time of the fifth power of the length. Here
the pattern is cut at each `%` into runs of fixed length. The first and last are anchored, and each
of the others takes its leftmost place, which is never worse than a later one.

No wildcard matches a line feed, so pattern and text are matched line against line.
"""

from typing import Final

from trunkline.rules.errors import EvaluationError

PATTERN_CHARS_MAX: Final = 1024  # a rule's whole text is no longer; a property can be

_ANY: Final = ""  # stands for `_` among the characters of a run


class _Run:
    def __init__(self, characters: list[str]) -> None:
        self.length = len(characters)
        self.literal = "".join(characters)
        # Bit i is set where a character of the text may stand at place i of the run.
        self.wildcards = sum(1 << i for i, each in enumerate(characters) if each == _ANY)
        self.places: dict[str, int] = {}
        if self.wildcards:
            for i, each in enumerate(characters):
                self.places[each] = self.places.get(each, self.wildcards) | 1 << i

    def end_of_first(self, text: str, start: int, stop: int) -> int:
        """Where the first occurrence within `text[start:stop]` ends, or -1."""
        if not self.wildcards:
            found = text.find(self.literal, start, stop)
            return found + self.length if found >= 0 else -1
        # Shift-and: bit i of `alive` says that the run's first i + 1 places match up to here.
        whole = 1 << (self.length - 1)
        alive = 0
        for at in range(start, stop):
            alive = (alive << 1 | 1) & self.places.get(text[at], self.wildcards)
            if alive >= whole:
                return at + 1
        return -1

    def is_at(self, text: str, start: int) -> bool:
        return self.end_of_first(text, start, start + self.length) >= 0


class Pattern:
    def __init__(self, pattern: str, escape: str) -> None:
        """`escape` is one character, or empty for none."""
        if len(pattern) > PATTERN_CHARS_MAX:
            raise EvaluationError(f"A LIKE pattern cannot exceed {PATTERN_CHARS_MAX} characters.")
        lines: list[list[list[str]]] = [[[]]]
        escaped = False
        for character in pattern:
            if not escaped and character == escape:
                escaped = True
                continue
            if character == "\n":
                lines.append([[]])
            elif character == "%" and not escaped:
                lines[-1].append([])
            else:
                lines[-1][-1].append(_ANY if character == "_" and not escaped else character)
            escaped = False
        self._lines = [[_Run(run) for run in line] for line in lines]

    def matches(self, text: str) -> bool:
        if text.count("\n") + 1 != len(self._lines):
            return False
        return all(map(_line_matches, self._lines, text.split("\n")))


def _line_matches(runs: list[_Run], text: str) -> bool:
    first, last = runs[0], runs[-1]
    if len(runs) == 1:
        return len(text) == first.length and first.is_at(text, 0)
    at, stop = first.length, len(text) - last.length
    if at > stop or not first.is_at(text, 0) or not last.is_at(text, stop):
        return False
    for run in runs[1:-1]:
        at = run.end_of_first(text, at, stop)
        if at < 0:
            return False
    return True
