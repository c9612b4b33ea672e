"""The draw covers what it claims to, and each promise's check can fail."""

import itertools
import json

import pytest

from tests.chaos.combinations.draw import draw
from tests.chaos.combinations.faults import FAULTS
from tests.chaos.combinations.history import History
from tests.chaos.combinations.options import OPTIONS, RATE, changed, is_valid
from tests.chaos.combinations.promises import MOST_GROWTH, PROMISES, broken

VALUES = [(name, value) for name, values in OPTIONS.items() for value in values]
OPTION_PAIRS = [
    (a, b) for a, b in itertools.combinations(VALUES, 2) if a[0] != b[0] and is_valid(dict([a, b]))
]


def uncovered(pairs, cases):
    rows = [{*case.options.items(), case.fault} for case in cases]
    return [pair for pair in pairs if not any(set(pair) <= row for row in rows)]


def test_the_draw_has_every_pair_in_as_few_cases_as_possible():
    cases = draw(seed=1)
    assert all(is_valid(case.options) for case in cases)
    assert uncovered([*OPTION_PAIRS, *itertools.product(FAULTS, VALUES)], cases) == []
    assert len(cases) == len(FAULTS) * max(map(len, OPTIONS.values()))


def test_a_short_draw_has_every_pair_of_options_and_every_fault():
    cases = draw(seed=1, short=True)
    assert uncovered(OPTION_PAIRS, cases) == []
    assert sorted(case.fault for case in cases) == sorted(FAULTS)
    assert cases == draw(seed=1, short=True) != draw(seed=2, short=True)


class Story(History):
    """A history with every option on, in which nothing has gone wrong yet."""

    def __init__(self):
        options = dict.fromkeys(OPTIONS, True) | {"executor": "loop"}
        super().__init__(options, [{"n": 1, "act": None}, {"n": 9, "act": "refuse"}], options)
        self.clock = 0
        self.log(self.start(1), "done", name=1)
        self.output, self.stashed, self.step_results = [1], [9], [1, None]

    def log(self, call, event, **fields):
        self.add(json.dumps({"event": event, "call": call, "time": self.clock, **fields}))

    def start(self, name, key=None, after=1):
        self.clock += after
        task = {"name": name, "key": key, "id": str(name)}
        self.log(call := self.lines, "start", tasks=[task], replica="a")
        return call

    def overlap(self, first, second, key=None):
        call = self.start(first, key)
        self.start(second, key)
        self.log(call, "alive")

    def ticks_at(self, seconds, first_late_by=0):
        for second in seconds:
            self.clock = second + (first_late_by if second == seconds[0] else 0)
            self.start(f"subject@1970-01-01T00:00:{second}Z", after=0)
        self.marks["end"] = self.lines

    def broken(self, fault="pause"):
        return list(broken(self, FAULTS[fault]))


BREACHES = [
    ("handled or stashed", lambda s: s.done.clear()),
    ("handled or stashed", lambda s: s.stashed.clear()),
    ("handled or stashed", lambda s: s.stashed.append(3)),
    ("output kept", lambda s: s.output.clear()),
    ("repeated only if interrupted", lambda s: s.log(s.start(1), "done", name=1)),
    ("never beside itself", lambda s: s.overlap(2, 2)),
    ("never beside its key", lambda s: s.overlap(2, 3, key=0)),
    ("in order", lambda s: (s.start(3, key=0), s.start(2, key=0))),
    ("within the rate", lambda s: [s.start(2, after=0.5 / RATE) for _ in range(48)]),
    ("within memory", lambda s: setattr(s, "memory_growth", MOST_GROWTH + 1)),
    ("on schedule", lambda s: s.ticks_at([12, 18])),
    ("nothing starts while paused", lambda s: (s.start(50), s.marks.update(resume=s.lines))),
    ("steps report back", lambda s: s.step_results.reverse()),
    ("processes survive", lambda s: s.exits.append(1)),
    ("processes survive", lambda s: [s.log(s.start(9), "crash") for _ in range(7)]),
    ("never stuck", lambda s: s.timeouts.append("the end")),
]


@pytest.mark.parametrize(("promise", "breach"), BREACHES)
def test_a_breach_breaks_its_promise_and_no_other(promise, breach):
    story = Story()
    assert story.broken() == []
    breach(story)
    assert story.broken() == [promise]


def test_every_promise_has_been_seen_to_break():
    assert {promise for promise, _ in BREACHES} == set(PROMISES)


def test_a_retry_and_a_tick_that_is_made_up_for_break_nothing():
    story = Story()
    for n in (2, 2, 3):
        story.start(n, key=0)
    story.ticks_at([12, 21], first_late_by=7)
    assert story.broken() == []


def test_only_an_unordered_task_may_overlap_itself_after_a_lost_connection():
    story = Story()
    story.overlap(2, 2)
    assert story.broken("rabbitmq") == ["never beside itself"]
    story.options["order"] = False
    assert story.broken("rabbitmq") == []


def test_an_option_that_a_deploy_removes_is_checked_until_the_deploy():
    story = Story()
    story.final_options = changed(story.options)
    story.start(3, key=0)
    story.marks["deploy"] = story.lines
    story.start(2, key=0)
    assert story.broken() == []
    story.marks["deploy"] = story.lines
    assert story.broken() == ["in order"]
