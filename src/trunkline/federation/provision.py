"""Creates what tasks need in a namespace, or only lists it.

Every change looks before it acts, so runners may repeat it, race, or die halfway through.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from trunkline.federation.place import Place
from trunkline.servicebus.entities import EntityDescription, Kind
from trunkline.servicebus.errors import BusError, Fault, ignoring
from trunkline.servicebus.rule_descriptions import BooleanFilter, Rule, SqlFilter

T = TypeVar("T")
Result = TypeVar("Result")

_AT_ONCE = 32
_NOTHING_YET = Rule("none", BooleanFilter(False))

_log = logging.getLogger(__name__)


class Provisioner:
    def __init__(self, acts: bool) -> None:
        """Unless it `acts`, it only lists the changes."""
        self.acts = acts
        self.changes: dict[str, None] = {}  # in order, each once
        self.unseen: set[str] = set()  # places that the key may not describe

    async def require(self, place: Place, *kinds: Kind) -> EntityDescription:
        if (found := await self.inspect(place, *kinds)) is None:
            raise place.wrong("needs a key with the Manage right")
        return found

    async def inspect(self, place: Place, *kinds: Kind) -> EntityDescription | None:
        """As `require`, but a key that can only send or listen is enough, and gives None."""
        with ignoring(Fault.UNAUTHORIZED):
            if (found := await place.bus.describe(place.path)) is None:
                raise place.wrong("does not exist")
            if found.kind not in kinds:
                raise place.wrong(f"is a {found.kind}, not a {' or '.join(kinds)}")
            return found
        # Administration answers a wrong key as it does a narrow one. Signing in tells them apart.
        if refusal := await place.bus.refusal_of_key(place.path):
            raise place.wrong(f"refuses the key of endpoints.{place.endpoint}: {refusal}")
        self.unseen.add(str(place))
        return None

    async def queue(self, place: Place, description: EntityDescription, **later: Any) -> None:
        """`later` is what only an update may set.

        Without the Manage right, trusts that somebody who has it made the queue.
        """
        try:
            if (present := await place.bus.describe(place.path)) is None:
                await self._create(place, description, None)
            await self.update(place, present or description, **later)
        except BusError as error:
            if error.fault is not Fault.UNAUTHORIZED:
                raise
            self.unseen.add(str(place))

    async def subscription(
        self, place: Place, description: EntityDescription, rules: Sequence[Rule]
    ) -> None:
        """Sees to it that the subscription exists, with these rules and no others."""
        admin = place.bus.admin
        if await place.bus.describe(place.path) is None:
            # With its first rule, so that $Default never lets in what it should not.
            await self._create(place, description, rules[0] if rules else _NOTHING_YET)
            present = await admin.rules(place.path) if self.acts else rules[:1]
        else:
            present = await admin.rules(place.path)
        have = {rule.name: (rule.filter, rule.action) for rule in present}
        for rule in rules:
            if have.get(rule.name) != (rule.filter, rule.action):
                verb, put = (
                    ("set", admin.update_rule) if rule.name in have else ("add", admin.add_rule)
                )
                await self._change(f"{verb} rule {_show(rule)} on {place}", put, place.path, rule)
        for name in sorted(have.keys() - {rule.name for rule in rules}):
            text = f"remove rule {name} from {place}"
            await self._change(text, admin.remove_rule, place.path, name, raced=Fault.NOT_FOUND)

    async def update(self, place: Place, present: EntityDescription, **fields: Any) -> None:
        if (wanted := replace(present, **fields)) != present:
            settings = ", ".join(f"{name} = {value}" for name, value in fields.items())
            update = place.bus.admin.update
            await self._change(f"set {settings} on {place}", update, place.path, wanted, present)

    async def delete(self, place: Place) -> None:
        delete = place.bus.admin.delete
        await self._change(f"delete {place}", delete, place.path, raced=Fault.NOT_FOUND)

    async def delete_if_present(self, place: Place) -> None:
        with ignoring(Fault.UNAUTHORIZED):  # so this key did not create it
            if await place.bus.describe(place.path):
                await self.delete(place)

    async def create(self, place: Place, description: EntityDescription) -> None:
        await self._create(place, description, None)

    def note(self, change: str) -> None:
        """For one that the caller makes by itself."""
        self.changes[change] = None
        if self.acts:
            _log.info("task.provisioned", extra={"change": change})

    async def _create(self, place: Place, what: EntityDescription, rule: Rule | None) -> None:
        text = f"create {what.kind} {place}" + (f" with rule {_show(rule)}" if rule else "")
        await self._change(text, place.bus.admin.create, place.path, what, rule)

    async def _change(
        self,
        text: str,
        action: Callable[..., Awaitable[Any]],
        *args: Any,
        raced: Fault = Fault.ALREADY_EXISTS,
    ) -> None:
        """`raced` is the fault which shows that another runner has just made this change."""
        self.changes[text] = None
        if not self.acts:
            return
        with ignoring(raced):
            await action(*args)
            _log.info("task.provisioned", extra={"change": text})


async def side_by_side(work: Callable[[T], Awaitable[Result]], items: Iterable[T]) -> list[Result]:
    """For requests about many entities, whose round trips would add up to minutes."""
    numbered, results = enumerate(items), {}

    async def take_turns() -> None:
        for number, item in numbered:
            results[number] = await work(item)

    workers = [asyncio.create_task(take_turns()) for _ in range(_AT_ONCE)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
    return [results[number] for number in range(len(results))]


def _show(rule: Rule) -> str:
    if isinstance(rule.filter, BooleanFilter):
        return f"{rule.name} ({'every' if rule.filter.matches else 'no'} message)"
    test = rule.filter.expression if isinstance(rule.filter, SqlFilter) else "correlation filter"
    return f"{rule.name} ({test}{f'; {rule.action.expression}' if rule.action else ''})"
