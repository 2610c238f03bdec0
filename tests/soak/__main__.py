"""Runs mixed traffic on a real server, with restarts, and checks that nothing is lost or grows."""

import argparse
import asyncio
import csv
import logging
import shutil
import sys
import tempfile
from pathlib import Path

from tests.soak import flatness
from tests.soak.run import Soak


def report(soak):
    """Prints what was seen, and says whether all is well."""
    ledger, comparisons = soak.ledger, flatness.compare(soak.stretches)
    seconds = [stretch.seconds for stretch in soak.stretches]
    print(f"Minutes between restarts: {', '.join(f'{each / 60:.1f}' for each in seconds)}")
    print(f"The server used {soak.cpu_s / sum(seconds):.0%} of a core.")
    print(f"{ledger.accepted.total():,} messages accepted, {len(ledger.owed)} never received,")
    print(f"{ledger.repeated} received again after a completion that was not confirmed.\n")
    if comparisons:
        print(f"{'':34}{'early':>8}{'late':>8}{'growth':>8}{'allowed':>9}")
    else:
        print("No stretch was long enough to judge flatness.")
    for each in comparisons:
        print(
            f"{each.gauge.name:18}{each.span:16}{each.early:8.1f}{each.late:8.1f}"
            f"{each.late - each.early:+8.1f}{each.allowed:9.1f}  {'flat' if each.flat else 'GROWS'}"
        )
    print(f"\n{len(ledger.faults)} faults", *ledger.faults[:20], sep="\n")
    return not ledger.faults and all(each.flat for each in comparisons)


def write_samples(soak, path):
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["stretch", *(gauge.name for gauge in flatness.GAUGES)])
        for number, stretch in enumerate(soak.stretches, 1):
            for sample in stretch.samples:
                table.writerow([number, *(round(sample[gauge], 2) for gauge in flatness.GAUGES)])


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.soak",
        description=__doc__,
        epilog=flatness.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--minutes", type=float, default=30, help="default: %(default)s")
    parser.add_argument("--samples", type=Path, metavar="FILE", help="write them here, as CSV")
    options = parser.parse_args()
    logging.getLogger("azure").setLevel(logging.CRITICAL)  # it reports each restart at length
    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    soak = Soak(folder)
    asyncio.run(soak.run(options.minutes * 60))
    if options.samples:
        write_samples(soak, options.samples)
    if not report(soak):
        sys.exit(f"Failed. The server's data and log are in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
