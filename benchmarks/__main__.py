"""Runs workloads on Trunkline and its peers in turn, and reports the medians of the rounds."""

import argparse
import json
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import machine, page
from benchmarks.artemis import Artemis
from benchmarks.brokers import Broker, RabbitMQ, Trunkline
from benchmarks.generator import Generator
from benchmarks.results import Results
from benchmarks.trial import Trial
from benchmarks.workloads import WORKLOADS

PEERS = {RabbitMQ.name: RabbitMQ, Artemis.name: Artemis}
BROKERS = [Trunkline.name, *PEERS]
PAGE = Path("docs/performance.md")
WARM_UP_QUEUE = "warm-up"


def parse_options() -> argparse.Namespace:
    listing = [f"  {name:17}{workload.measure.__doc__}" for name, workload in WORKLOADS.items()]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(["workloads:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("workloads", nargs="+", choices=[*WORKLOADS, "all"], metavar="WORKLOAD", help="or `all`")
    add("--brokers", nargs="+", choices=BROKERS, default=BROKERS, help="default: all three")
    add("--rounds", type=int, default=3, help="default: %(default)s")
    add("--count", type=int, help="messages in a run; default: the workload's own number")
    add("--warm-up", type=int, default=100_000, help="unmeasured messages; default: %(default)s")
    add("--size", type=int, default=1024, help="bytes in a body; default: %(default)s")
    add("--serve", type=shlex.split, default=[], help="more for serve: --serve='--stores 1'")
    add("--folder", type=Path, default=tempfile.gettempdir(), help="on the disk to be measured")
    add("--generator", type=Path, default="../shared/amqp-load/run", help="default: %(default)s")
    add("--json", type=Path, help="write the report here too, with every round's figures")
    add("--sync-delay", type=float, metavar="MS", help="make every broker's syncs this much slower")
    add("--page", metavar="SECTION", help=f"write the report into that section of {PAGE}")
    options = parser.parse_args()
    if not options.generator.is_file():
        parser.error(f"amqp-load is not at {options.generator}; name it with --generator")
    if "all" in options.workloads:
        options.workloads = list(WORKLOADS)
    return options


def sittings(options: argparse.Namespace) -> Iterator[tuple[str, list[str]]]:
    """One round: each broker to start, with the workloads to run before it is stopped."""
    compared = [name for name in options.workloads if not WORKLOADS[name].alone]
    if compared:
        yield from ((broker, compared) for broker in options.brokers)
    if Trunkline.name in options.brokers:
        yield from ((Trunkline.name, [name]) for name in options.workloads if WORKLOADS[name].alone)


def make_broker(name: str, folder: Path, queues: list[str], serve_args: list[str]) -> Broker:
    return PEERS[name](folder, queues) if name in PEERS else Trunkline(folder, queues, serve_args)


def sit(name: str, workloads: list[str], options: argparse.Namespace, results: Results) -> None:
    generator = Generator(options.generator.resolve(), options.size)
    with (
        tempfile.TemporaryDirectory(dir=options.folder, prefix="benchmark-") as folder,
        make_broker(name, Path(folder), [WARM_UP_QUEUE, *workloads], options.serve) as broker,
    ):
        results.versions[name] = broker.version
        # Both peers compile their code as it runs, and a cold one would flatter us.
        if options.warm_up and not WORKLOADS[workloads[0]].alone:
            generator.run(broker, WARM_UP_QUEUE, count=options.warm_up)
        for title in workloads:
            workload = WORKLOADS[title]
            trial = Trial(generator, broker, title, options.count or workload.count)
            figures = workload.measure(trial)
            print(f"{name}, {title}: {figures}", file=sys.stderr)
            results.add(title, name, figures)


def main() -> None:
    options = parse_options()
    hardware = machine.describe(options.folder)
    results = Results()
    with tempfile.TemporaryDirectory() as scratch:
        if options.sync_delay:
            machine.slow_down_syncs(options.sync_delay, Path(scratch))
        for _ in range(options.rounds):
            for name, workloads in sittings(options):
                sit(name, workloads, options, results)

    command = shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]])
    setting = {
        "command": re.sub(r"://\S*@", "://", command),  # without a store's password
        "rounds": options.rounds,
        "body_bytes": options.size,
        **results.versions,
        **hardware,
    }
    for label, value in setting.items():
        print(f"{label}: {value}")
    print(results.markdown())
    if options.page:
        page.write(PAGE, options.page, setting, results)
    if options.json:
        options.json.write_text(json.dumps(setting | {"results": results.records()}, indent=2))


if __name__ == "__main__":
    main()
