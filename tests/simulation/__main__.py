"""python -m tests.simulation FIRST [COUNT]: runs seeds. For one seed it prints the history."""

import argparse
import sys
import traceback
from collections import Counter

from tests.simulation.mirrors.workloads import WORKLOADS as MIRRORED
from tests.simulation.mirrors.workloads import catalogue, expiry
from tests.simulation.mirrors.world import MirrorWorld
from tests.simulation.model import Broken
from tests.simulation.workloads import WORKLOADS
from tests.simulation.world import World


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation")
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--digests", action="store_true", help="print each history's hash")
    parser.add_argument("--until", metavar="PROMISE", help="stop once it, or `any`, is broken")
    workloads = [*WORKLOADS, *MIRRORED, catalogue, expiry]
    parser.add_argument("--workload", choices={each.__name__ for each in workloads})
    parser.add_argument("--mirrors", action="store_true", help="run mirrored namespaces")
    options = parser.parse_args()
    totals = Counter()
    for seed in range(options.first, options.first + options.count):
        world, failure = (MirrorWorld if options.mirrors else World)(seed, options.workload), None
        try:
            world.run()
        except Exception as error:
            failure = error
        totals.update(seeds=1, failed=failure is not None, messages=len(world.model.sent))
        totals.update(faults=sum(" FAULT " in line for line in world.history))
        if options.count == 1:
            print(*world.history, sep="\n")
            if failure:
                traceback.print_exception(failure, file=sys.stdout)
        if options.digests:
            print(seed, world.digest())
        if failure:
            print(f"seed {seed} failed: {type(failure).__name__}: {failure}", flush=True)
        if isinstance(failure, Broken) and options.until in (failure.promise, "any"):
            break
    print(", ".join(f"{name}: {count}" for name, count in totals.items()))
    return 1 if totals["failed"] else 0


sys.exit(main())
