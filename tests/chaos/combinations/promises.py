"""The promises. Each is given a case's history and its fault, and yields what broke it."""

from collections import Counter, defaultdict
from datetime import datetime
from itertools import combinations, pairwise

from tests.chaos.combinations.options import LARGE_BODY, RATE, REPLICAS, SLOTS, TICK, batch_size
from tests.chaos.combinations.tasks import FIRST_WAVE, SECOND_WAVE, to_be_stashed

MOST_CRASHES = 6
MOST_GROWTH = len(FIRST_WAVE) * LARGE_BODY  # A process never needs room for the whole backlog.

PROMISES = {}


def promise(check):
    PROMISES[check.__name__.replace("_", " ")] = check
    return check


def broken(history, fault):
    """Return `{promise: [what broke it]}`, without those that held."""
    found = {name: list(check(history, fault)) for name, check in PROMISES.items()}
    return {name: breaches for name, breaches in found.items() if breaches}


@promise
def handled_or_stashed(history, fault):
    doomed = to_be_stashed(history.tasks)
    for n in (task["n"] for task in history.tasks):
        if n in doomed and n not in history.stashed:
            yield f"task {n} was not stashed"
        if n not in doomed and n not in history.done:
            yield f"task {n} was not handled"
    yield from (f"task {name} was stashed" for name in history.stashed if name not in doomed)


@promise
def output_kept(history, fault):
    yield from (f"task {n}'s output is lost" for n in set(history.done) - set(history.output))


@promise
def repeated_only_if_interrupted(history, fault):
    if not fault.interrupts:
        for name, count in Counter(history.done + history.stashed).items():
            if count > 1:
                yield f"task {name} finished {count} times"


@promise
def never_beside_itself(history, fault):
    # Without order_by, a handler that outlives its connection may run beside its own redelivery.
    attempts = history.under("order") if fault.disconnects else history.attempts
    for first, _ in _overlapping(attempts, "name"):
        yield f"task {first.name} ran twice at once"


@promise
def never_beside_its_key(history, fault):
    for first, second in _overlapping(history.under("order"), "key"):
        yield f"task {second.name} began while task {first.name} ran"


@promise
def in_order(history, fault):
    for line in _grouped(history.under("order"), "key"):
        for earlier, later in pairwise(line):
            if later.name < earlier.name:
                yield f"task {later.name} ran after task {earlier.name}"


@promise
def within_the_rate(history, fault):
    # A busy machine may delay a call's first line, so each slot can hold one that began earlier.
    options = history.options if history.options["rate"] else history.final_options
    late = REPLICAS * SLOTS * batch_size(options)
    times = sorted(each.call.time for each in history.under("rate"))
    spans = [(j - i + 1, end - start) for (i, start), (j, end) in combinations(enumerate(times), 2)]
    count, seconds = max(spans, key=lambda span: span[0] - RATE * span[1], default=(0, 0))
    if count > RATE * seconds + 1 + late:
        yield f"{count} tasks began in {seconds:.1f} s"


@promise
def within_memory(history, fault):
    if history.memory_growth > MOST_GROWTH:
        yield f"a process grew by {history.memory_growth >> 20} MiB"


@promise
def on_schedule(history, fault):
    """Ticks are left out only behind one that was made up for, which is therefore late."""
    began = {}
    for attempt in history.ticks():
        tick = datetime.fromisoformat(attempt.name.partition("@")[2]).timestamp()
        began.setdefault(tick, attempt.call)
    for tick, following in pairwise(sorted(began)):
        # Near the end, the missing tick may only be waiting in its queue.
        is_certain = began[following].first <= history.marks.get("end", 0)
        if is_certain and following - tick > TICK > began[tick].time - tick:
            yield f"{following - tick:.0f} s passed between ticks, and none was made up for"


@promise
def nothing_starts_while_paused(history, fault):
    for attempt in history.attempts:
        if attempt.name in SECOND_WAVE and attempt.call.first <= history.marks.get("resume", 0):
            yield f"task {attempt.name} was sent and began during the pause"


@promise
def steps_report_back(history, fault):
    if history.options["step"]:
        doomed = to_be_stashed(history.tasks)
        expected = [None if task["n"] in doomed else task["n"] for task in history.tasks]
        if history.step_results != expected:
            yield f"the workflow got {history.step_results}"


@promise
def processes_survive(history, fault):
    if history.crashes > MOST_CRASHES:
        yield f"a task killed its process {history.crashes} times"
    if len(history.exits) > history.crashes:
        yield f"processes ended with {history.exits}, after {history.crashes} planned crashes"


@promise
def never_stuck(history, fault):
    yield from (f"gave up waiting until {what}" for what in history.timeouts)


def _grouped(attempts, field):
    groups = defaultdict(list)
    for attempt in attempts:
        groups[getattr(attempt, field)].append(attempt)
    groups.pop(None, None)
    return groups.values()


def _overlapping(attempts, field):
    for group in _grouped(attempts, field):
        yield from ((a, b) for a, b in combinations(group, 2) if b.call.first <= a.call.last)
