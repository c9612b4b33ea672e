"""Counts of what a pipeline has done. They are plain numbers, since every task updates them."""

from bisect import bisect_left

from warrener.protocol.outcome import Done, Release, Retry, Stash

DURATION_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 600)


class Stats:
    def __init__(self) -> None:
        self.outcomes: dict[type, int] = dict.fromkeys((Done, Retry, Stash, Release), 0)
        self.durations = [0] * (len(DURATION_BOUNDS) + 1)
        self.seconds = 0.0

    def observe(self, seconds: float) -> None:
        self.durations[bisect_left(DURATION_BOUNDS, seconds)] += 1
        self.seconds += seconds
