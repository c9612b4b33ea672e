"""Break servers and workers, and check every result.

The scenarios are the error tracker under load, workflows under load, and every pair of a worker's
options and of faults.
"""

import argparse
import asyncio
import logging
import sys

from rich import box
from rich.console import Console
from rich.table import Table

from tests.chaos import run, workflows
from tests.chaos.combinations import run as combinations
from tests.chaos.combinations.draw import draw
from tests.support.environment import ignore_own_settings

EVENTS_PER_RUN = 100


def main():
    options = parse_arguments()
    ignore_own_settings()
    logging.getLogger("aiormq").setLevel(logging.CRITICAL)  # the lost links are our own doing
    console = Console(highlight=False, markup=False, soft_wrap=True)

    def under_load(scenario, size):
        return asyncio.run(scenario.run(size, options.faults, options.seed, console.print))

    scenarios = {
        "tracker": lambda: under_load(run, options.events),
        "workflows": lambda: under_load(workflows, options.runs),
        "programs": lambda: asyncio.run(
            workflows.simulate(options.programs, options.seed, console.print)
        ),
        "combinations": lambda: combinations.run(
            options.cases, options.jobs, options.released, console.print
        ),
    }
    passed = True
    for name in [options.only] if options.only else scenarios:
        checks = scenarios[name]()
        console.print(table_of(name, checks))
        passed &= all(expected == found for expected, found in checks.values())
    return 0 if passed else 1


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--only", choices=["tracker", "workflows", "programs", "combinations"])
    parser.add_argument("--seed", type=int, default=1, help="fixes the events, faults and cases")
    add = parser.add_argument_group("tracker and workflows").add_argument
    add("--events", type=int, default=100_000)
    add("--runs", type=int, help=f"default: one per {EVENTS_PER_RUN} events")
    add("--faults", type=int, default=50, help="in each scenario")
    add("--programs", type=int, default=2000, help="generated workflows, on a simulated clock")
    add = parser.add_argument_group("combinations").add_argument
    add("--short", action="store_true", help="every pair of options, but each fault only once")
    add("--case", action="append", metavar="WORDS", help="only cases with all of these words")
    add("--jobs", type=int, default=6, help="how many cases run at once")
    add("--released", action="store_true", help="test the last release, not this checkout")
    options = parser.parse_args()

    if options.runs is None:
        options.runs = max(options.events // EVENTS_PER_RUN, options.faults + 1)
    if not 0 <= options.faults < min(options.events, options.runs):
        parser.error("--faults must be at least 0, and less than --events and --runs")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if options.released or options.case:
        if options.only not in (None, "combinations"):
            parser.error("--released and --case are only for the combinations")
        options.only = "combinations"
    cases = draw(options.seed, options.short)
    options.cases = [case for case in cases if any(map(case.matches, options.case or [""]))]
    if not options.cases:
        parser.error("no case has those words. This draw has:\n" + "\n".join(map(str, cases)))
    return options


def table_of(title, checks):
    table = Table(title, "expected", "found", "", box=box.MARKDOWN)
    for name, (expected, found) in checks.items():
        table.add_row(name, f"{expected:,}", f"{found:,}", "ok" if expected == found else "WRONG")
    return table


sys.exit(main())
