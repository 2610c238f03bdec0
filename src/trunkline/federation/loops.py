"""Refuses tasks that would send a message round for ever, or twice to one place.

It runs when the file is read, and again as endpoints answer: only then may two turn out to be one.
"""

from collections import defaultdict
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from trunkline.federation.errors import SetupError
from trunkline.federation.patterns.task import Task
from trunkline.federation.place import Place


def refuse_loops(tasks: Sequence[Task]) -> None:
    for task in tasks:
        task.check_places()
    # Replicas pass every message among themselves, so each set of them counts as one place.
    joined: dict[str, str] = {}
    shown: dict[str, str] = {}
    mirrored: set[str] = set()  # whole namespaces

    def place(address: Place) -> str:
        name = shown.setdefault(address.identity, str(address).lower())
        if address.path and (whole := place(address.at(""))) in mirrored:
            name = f"{whole}/{address.path}".lower()
        while name in joined:
            name = joined[name]
        return name

    for task in sorted(tasks, key=lambda task: all(each.path for each in task.replicas)):
        replicas = [place(each) for each in task.replicas]
        if len(set(replicas)) < len(replicas):
            raise SetupError(f"{task.field}.between", "other tasks already join these: a loop")
        for other in replicas[1:]:
            joined[other] = replicas[0]
            if not task.replicas[0].path:
                mirrored.add(replicas[0])

    moves: dict[str, dict[str, Task]] = defaultdict(dict)
    for task in tasks:
        for source, target in task.unconditional_moves:
            moves[place(target)][place(source)] = task
    try:
        TopologicalSorter(moves).prepare()
    except CycleError as error:
        cycle = error.args[1]
        task = moves[cycle[1]][cycle[0]]
        raise SetupError(task.field, f"messages would loop: {' -> '.join(cycle)}") from None
