"""The commands of a transaction that spans stores, as a JMS session's may.

One store is its *home*, whose `Commit` decides it. Each other store where it completes messages
first gets a `Prepare`, after which it delivers those to nobody, also across a restart, until it
hears the outcome by `Finish`. If that takes long it announces `InDoubt`, and any node then asks the
home to `Decide`. Messages for other stores leave the home as transfers, stored by the same commit.
"""

from dataclasses import dataclass

from trunkline.model.commands import Command, Settle, Transactional


@dataclass
class Prepare(Command[None]):
    transaction: int
    home: int
    completions: list[Settle]


@dataclass
class Commit(Command[dict[int, int]]):
    """Replies with the last position of its transfers to each store. `TransfersDone` follows."""

    transaction: int  # 0 if no store was prepared, and so nobody will ask
    commands: list[Transactional]


@dataclass
class Decide(Command[bool]):
    """Whether it has committed. If it has not, it never will."""

    transaction: int


@dataclass
class Finish(Command[None]):
    transaction: int
    committed: bool


@dataclass
class Forget(Command[None]):
    """Every prepared store has finished."""

    transaction: int
