"""`python -m tests.cluster.record_frames` records the shapes that cross between nodes.

The newest record is rewritten until its release has been made, that is, for as long as it names
the version in pyproject.toml. After that, a change begins the next frame version.
"""

import ast
import sys
import tomllib
from pathlib import Path

from trunkline.cluster import shapes

ROOT = Path(__file__).parents[2]
RECORDS = ROOT / "src/trunkline/cluster/frame_versions"
HEADING = "# Since release {}. Written by `python -m tests.cluster.record_frames`."


def misfits(old, new):
    """Why a node with the `new` facts could not speak to one with the `old`."""
    (old_classes, old_fields), (new_classes, new_fields) = _parsed(old), _parsed(new)
    found = [
        f"{fact} became {new_classes[kind]}: add a command instead."
        for kind, fact in old_classes.items()
        if new_classes.get(kind, fact) != fact
    ]
    for key in sorted(old_fields.keys() | new_fields.keys()):
        before, after = old_fields.get(key), new_fields.get(key)
        field = before or after
        is_member = not (field["type"] or field["default"])
        if is_member or key[0] not in old_classes or key[0] not in new_classes:
            continue
        if before is None and not after["default"]:
            found.append(f"{after[0]} is new, so it needs a default.")
        elif after is None and not _is_literal(before["default"]):
            found.append(f"{before[0]} has gone, but has no default to be sent in its place.")
        elif before and after and not _may_become(before, after):
            found.append(f"{before[0]} became {after[0]}: add a field instead.")
    return found


def record(folder, release, facts):
    """Returns the file that has the facts. Raises ValueError for a change that cannot be spoken."""
    files = shapes.record_files(folder)
    number = max(files, default=1)
    heading = HEADING.format(release)
    if files and shapes.read_record(files[number]) == facts:
        return files[number]
    if files and not files[number].read_text("utf-8").startswith(heading):
        number += 1
    if number - 1 in files and (found := misfits(shapes.read_record(files[number - 1]), facts)):
        raise ValueError("\n".join(["The previous release could not follow:", *found]))
    # A blank line between classes lets git merge changes to neighbours.
    lines = [fact if shapes.FIELD.fullmatch(fact) else f"\n{fact}" for fact in facts]
    path = folder / f"{number}.txt"
    path.write_text("\n".join([heading, *lines, ""]), "utf-8")
    for older in files.keys() - {number, number - 1}:
        files[older].unlink()
    return path


def _parsed(facts):
    fields = [field for fact in facts if (field := shapes.FIELD.fullmatch(fact))]
    classes = {fact.split()[0]: fact for fact in facts if not shapes.FIELD.fullmatch(fact)}
    return classes, {(field["kind"], field["name"]): field for field in fields}


def _may_become(before, after):
    """A field may gain a default, so that a later release can remove it."""
    return before["type"] == after["type"] and before["default"] in (None, after["default"])


def _is_literal(source):
    try:
        ast.literal_eval(source or "")
    except (SyntaxError, ValueError):
        return False
    return True


if __name__ == "__main__":
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    try:
        print(record(RECORDS, project["version"], shapes.facts()))
    except ValueError as error:
        sys.exit(str(error))
