"""Choosing few cases that between them hold every pair: a covering array."""

import itertools
import random
from typing import NamedTuple

from tests.chaos.combinations.faults import FAULTS
from tests.chaos.combinations.options import OPTIONS, describe, is_valid

_TRIES = 5


class Case(NamedTuple):
    options: dict
    fault: str

    def __str__(self):
        return f"{self.fault} {describe(self.options)}"

    def matches(self, words):
        return set(words.split()) <= set(str(self).split())


def draw(seed, short=False):
    """Cover every valid pair of options, and of an option and a fault.

    A short draw covers the pairs of options, and has each fault once.
    """
    rows = (dict(zip(OPTIONS, row, strict=True)) for row in itertools.product(*OPTIONS.values()))
    cases = [Case(options, fault) for options in filter(is_valid, rows) for fault in FAULTS]
    candidates = [(case, frozenset(_covered_by(case, short))) for case in cases]
    chance = random.Random(seed)
    return min((_cover(candidates, chance) for _ in range(_TRIES)), key=len)


def _covered_by(case, short):
    yield from itertools.combinations(case.options.items(), 2)
    if short:
        yield case.fault
    else:
        yield from ((case.fault, option) for option in case.options.items())


def _cover(candidates, chance):
    """Keep taking the case that adds the most."""
    candidates = chance.sample(candidates, len(candidates))
    candidates.sort(key=lambda each: each[0].options["large"])  # A tie goes to the quicker case.
    missing = set().union(*(covered for _, covered in candidates))
    chosen = []
    while missing:
        case, covered = max(candidates, key=lambda each: len(missing & each[1]))
        chosen.append(case)
        missing -= covered
    return chosen
