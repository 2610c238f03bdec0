"""What a Trunkline namespace can say of a change beforehand. Azure says none of it."""

from contextlib import suppress

from trunkline.cli.display import counted, tell
from trunkline.cli.target import Target
from trunkline.remote.operator import Json
from trunkline.servicebus.errors import BusError

_SOURCES_NAMED = 5


def facts_of(target: Target, path: str) -> Json:
    """Among them `version`. Ask before reading the entity, so that it is not newer than that."""
    return _get(target, "entity", path)


def rule_version(facts: Json, name: str) -> str | None:
    versions = {rule["name"].lower(): rule["version"] for rule in facts.get("rules", ())}
    return versions.get(name.lower())


def tell_if_restored(is_restored: object, what: str) -> None:
    if is_restored:
        tell(f"The server's next start puts back {what}, from its --config file.")


def tell_of_loop(target: Target, path: str) -> None:
    if loop := _get(target, "forwarding", path).get("loop"):
        tell(f"This makes a loop: {' -> '.join(loop)}. A message that goes round is dead-lettered.")


def sources_sentence(target: Target, path: str) -> str:
    """Empty if no other entity sends to it."""
    found = _get(target, "forwarding", path)
    paths = list(dict.fromkeys(each["path"] for each in found.get("sources", ())))
    names = paths[:_SOURCES_NAMED]
    if more := len(paths) - len(names) + found.get("hidden", 0):
        names.append(counted(more, "other"))
    return f"What is forwarded to it by {', '.join(names)} will be dead-lettered." if names else ""


def _get(target: Target, resource: str, path: str) -> Json:
    with suppress(BusError):  # if the namespace is ours, the command itself meets the same refusal
        return dict(target.operate(lambda it: it.get_json(f"$trunkline/{resource}", entity=path)))
    return {}
