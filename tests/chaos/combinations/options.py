"""The options of the worker under test."""

OPTIONS = {
    "executor": ("loop", "thread", "process"),
    "batch": (False, True),
    "order": (False, True),
    "rate": (False, True),
    "schedule": (False, True),
    "operations": (False, True),
    "step": (False, True),
    "large": (False, True),
    "quorum": (False, True),
}

# No worker can have these together.
INVALID = [{"batch": True, "executor": "process"}, {"batch": True, "operations": True}]

# These describe what is sent, so a deploy of the worker leaves them alone.
SENDERS_OPTIONS = {"operations", "step", "large"}

REPLICAS = 2
SLOTS = 3
RATE = 6  # tasks a second
TICK = 3  # seconds
LARGE_BODY = 2 * 2**20
LARGE_STEP = 300 * 2**10
PREFETCH_BYTES = 5 * 2**20  # With less than the default, a backlog far above it is quick to send.


def is_valid(options):
    return not any(invalid.items() <= options.items() for invalid in INVALID)


def batch_size(options):
    """A batch starts all at once, so a large one would hide a broken rate limit."""
    if not options["batch"]:
        return 1
    return 3 if options["rate"] else 50


def body_size(options, n):
    """A large step travels through GridFS, which is too slow for every task to be one."""
    if options["large"] and options["step"]:
        return LARGE_STEP if n % 4 == 2 else 0
    return LARGE_BODY if options["large"] else 0


def changed(options):
    """Give every option that a deploy can change its next value, where that is valid."""
    result = dict(options)
    for name, values in OPTIONS.items():
        following = values[(values.index(options[name]) + 1) % len(values)]
        if name not in SENDERS_OPTIONS and is_valid(result | {name: following}):
            result[name] = following
    return result


def describe(options):
    return " ".join(name if value is True else value for name, value in options.items() if value)
