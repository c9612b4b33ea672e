"""What is sent: a first wave before the fault, and a second once the fault has begun."""

KEYS = 6
FIRST_WAVE = range(48)
SECOND_WAVE = range(48, 66)

# The fault strikes while these two run. Each has tasks of its key before and behind it.
MARKED = (6, 13)

_ACTS = {2: "fail once", 9: "refuse", 22: "fail once", 50: "fail once", 57: "refuse"}
_STASHED_ACTS = {"refuse", "crash", "hang"}


def make_tasks(marked_acts):
    """`fleet/subject.py` has what each act does."""
    acts = _ACTS | dict(zip(MARKED, marked_acts, strict=False))
    return [{"n": n, "key": n % KEYS, "act": acts.get(n)} for n in (*FIRST_WAVE, *SECOND_WAVE)]


def to_be_stashed(tasks):
    return {task["n"] for task in tasks if task["act"] in _STASHED_ACTS}
