"""The property: whatever happens to its processes, a run takes the same steps to one result."""

import itertools
import random

from tests.workflows.simulation.programs import Program
from tests.workflows.simulation.world import LONGEST, START, Faults, World

# Recovering takes the engine a few seconds, so events that are closer than this may change places.
MARGIN = 120  # seconds


async def disagreement(seed, **options):
    """How a disturbed run of this seed's program differs from the undisturbed one, if it does."""
    program = Program(seed, **options)
    for timing in itertools.count():
        calm = World(program, timing, Faults())
        expected = await calm.run()
        if all(b - a > MARGIN for a, b in itertools.pairwise(sorted(calm.happenings))):
            break
        if timing == 50:
            return None
    states = [expected["main"], *expected["children"]]
    if any(state == "paused" or "replayed" in (error or "") for state, error, _ in states):
        return f"seed {seed}, undisturbed: {states}\n{program.source}"
    outages = choose_outages(program, calm)
    for faults in (
        Faults(evicts=True, kills=True),
        Faults(garbles=True, outages=outages),
        Faults(evicts=True, kills=True, garbles=True, outages=outages),
    ):
        if (found := await World(program, timing, faults).run()) != expected:
            return f"seed {seed}, {faults}\nexpected {expected}\nfound    {found}\n{program.source}"
    return None


def choose_outages(program, calm):
    chance = random.Random(program.seed)
    if program.style != "anything":
        starts = (START + chance.randint(-LONGEST // 2, 4 * LONGEST) for _ in range(3))
        return [(start, start + chance.randint(1000, 2 * LONGEST)) for start in starts]
    # Each lasts from one send until just after the next, across all the deadlines in between.
    sends = sorted({*calm.sends, max(calm.happenings) + MARGIN})
    gaps = [(a + MARGIN / 2, b + 5) for a, b in itertools.pairwise(sends) if b - a > MARGIN]
    return chance.sample(gaps, min(len(gaps), 4))
