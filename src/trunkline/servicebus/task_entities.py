"""How the entities that federation tasks create are told from those of applications."""

import re
from functools import lru_cache

from trunkline.servicebus.entities import EntityDescription

PREFIX = "federation"  # of the name of each
IN_STEP_S = 5  # a task is in step while nothing has waited for it this long

_READ_BY = re.compile(r"Read by the federation task ([\w-]+)\.")


def is_of_federation(name: str) -> bool:
    """`name` is a path, or a subscription's own name."""
    return name.lower().startswith(f"{PREFIX}.")


def read_by(task: str) -> str:
    """The `user_metadata` of an entity that only this task reads. Releases have stored it."""
    return f"Read by the federation task {task}."


def reading_task(name: str, description: EntityDescription) -> str | None:
    """The task for which the entity holds messages. A long name does not show it."""
    return _task_in(description.user_metadata or "") if is_of_federation(name) else None


def link_name(task: str, *endpoints: str) -> str:
    """Of the link between two sides of a mirror. It stays the same if they are swapped."""
    return f"{task}:{'+'.join(sorted(name.lower() for name in endpoints))}".lower()


def read_link_name(link: str) -> tuple[str, list[str]]:
    """The task and the endpoints, in lower case."""
    task, _, endpoints = link.partition(":")
    return task, endpoints.split("+")


def skip_entry(task: str) -> str:
    """Among the subscriptions to skip, this stands for all that the task reads."""
    return f"task:{task.lower()}"


def is_skipped(name: str, description: EntityDescription, skip: list[str]) -> bool:
    if name.lower() in skip:
        return True
    task = reading_task(name, description)
    return task is not None and skip_entry(task) in skip


@lru_cache(maxsize=256)
def _task_in(metadata: str) -> str | None:
    found = _READ_BY.fullmatch(metadata)
    return found[1] if found else None
