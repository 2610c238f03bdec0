"""Every topic copies its own publications straight to each of the others."""

from itertools import permutations
from typing import Any

from trunkline.federation.patterns.replica import BetweenTable, ReplicaLeg, read_replicas
from trunkline.federation.patterns.task import Scope, Task


class AllActive(Task):
    def __init__(self, name: str, raw: dict[str, Any], scope: Scope) -> None:
        table = BetweenTable.read(raw, f"tasks.{name}", scope.folder)
        super().__init__(name, table, scope)
        self.replicas = read_replicas(self, table, scope)
        self.legs = [ReplicaLeg(self, *pair) for pair in permutations(self.replicas, 2)]
