"""Writes a workflow's source from a seed."""

import asyncio
import contextlib
import itertools
import linecache
import random
import textwrap
import uuid

import msgspec

from warrener.workflows import Workflow

WAITS = ["sleep", "asyncio_sleep", "values"]
BLOCKS = ["timeout", "wait_for", "loop", "finally_", "except_", "manager", "generator"]
BRANCHES = ["race", "gather", "wait", "as_completed", "group", "cancel", "lock", "queue", "shield"]
# An outage really delays the steps that it keeps the engine from sending, so it can change how they
# interleave with other branches or with signals. The last two styles must survive any outage.
STYLES = {
    "anything": ([*WAITS, *["step"] * 4, "failure", "signal", "child"], BLOCKS + BRANCHES * 2),
    "steps in turn": ([*WAITS, *["step"] * 3, "failure", "deadline"], BLOCKS),
    "waits": ([*WAITS, "signal", "approval", "approval", "note"], BLOCKS + BRANCHES),
}

TEMPLATES = {
    "sleep": "await self.sleep(span('@'))",
    "asyncio_sleep": "await asyncio.sleep(span('@'))",
    "values": "noise.append([self.now(), self.random(), self.uuid(), self.record(ticks.__next__)])",
    "step": "log.append(await step('@'))",
    "failure": "await step('@ fails')",
    "note": "step('@')",
    "signal": "log.append(await self.signal('$name'))",
    "approval": "log.append(await self.race(self.signal('$name'), self.sleep(span('@'))))",
    "deadline": "log.append(await self.race(step('@'), self.sleep(span('@'))))",
    "child": "log.append(await self.child('flow', {'path': unique('@'), 'is_child': True}))",
    "timeout": """
        try:
            async with asyncio.timeout(span('@')):
                await $a()
        except TimeoutError:
            log.append('@ timed out')""",
    "wait_for": """
        with contextlib.suppress(TimeoutError):
            log.append(await asyncio.wait_for($a(), span('@')))""",
    "loop": """
        for _ in range(2):
            await $a()""",
    "finally_": """
        try:
            await $a()
        finally:
            await $b()""",
    "except_": """
        try:
            await $a()
        except Exception as error:
            log.append(type(error).__name__)
            await $b()""",
    "manager": """
        async with managed($a):
            await $b()""",
    "generator": """
        async for item in repeated($a, $cleanup):
            log.append(item)
            if $coin:
                break""",
    "race": "log.append(await self.race($a(), $b()))",
    "gather": "log.append(repr(await asyncio.gather($a(), $b(), return_exceptions=$coin)))",
    "wait": """
        parts = [asyncio.gather($a()), asyncio.gather($b()), asyncio.ensure_future($a())]
        when = asyncio.FIRST_COMPLETED if $coin else asyncio.ALL_COMPLETED
        done, pending = await asyncio.wait(parts, timeout=span('@'), return_when=when)
        log.append([parts.index(each) for each in done])
        for each in pending:
            each.cancel()""",
    "as_completed": """
        for next_done in asyncio.as_completed([$a(), $b(), $a()]):
            log.append(await next_done)""",
    "group": """
        async with asyncio.TaskGroup() as group:
            log.append(group.create_task($a()).get_name())
            group.create_task($b())""",
    "cancel": """
        branch = asyncio.create_task($a())
        await $b()
        log.append(branch.cancel())
        await asyncio.wait([branch])""",
    "lock": "await asyncio.gather(locked(lock := asyncio.Lock(), $a), locked(lock, $b))",
    "queue": """
        queue = asyncio.Queue()
        for part in ($a, $b):
            asyncio.ensure_future(part()).add_done_callback(queue.put_nowait)
        log.append([(await queue.get()).cancelled() for _ in range(2)])""",
    "shield": """
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.shield($a()), span('@'))""",
}

MODULE = """
async def run(self, input):
    log, noise, counts = input.log, [input.key], {}

    def unique(label):
        counts[label] = counts.get(label, 0) + 1
        return f"{input.path}/{label}.{counts[label]}"

    def span(label):
        return duration(unique(label))

    def step(label):
        return self.task("step", {"label": unique(label), "after": len(log), "noise": noise[-2:]})

$functions

    if input.is_child:
        await self.sleep(span("child"))
        return await $child(), log
    try:
        await $main()
    except asyncio.CancelledError:
        log.append("cancelled")
        await $cleanup()
        if $coin:
            raise
    if $continues and input.path == "main":
        self.continue_as_new({"path": "again", "log": log})
    return log
"""


class Input(msgspec.Struct):
    path: str
    is_child: bool = False
    log: list = []
    key: uuid.UUID = msgspec.field(default_factory=uuid.uuid4)


@contextlib.asynccontextmanager
async def managed(part):
    await part()
    try:
        yield
    finally:
        await part()


async def repeated(part, cleanup):
    try:
        for _ in range(2):
            yield await part()
    finally:
        await cleanup()


async def locked(lock, part):
    async with lock:
        await part()


class Program:
    def __init__(self, seed, may_continue=True):
        self.seed = seed
        self._chance = chance = random.Random(seed)
        self.style = chance.choice(["anything", *STYLES])
        self._functions = []
        self._continues = chance.random() < 0.2 and may_continue
        parts = {
            "$main": self._function(3),
            "$child": self._function(1, is_child=True),
            "$cleanup": self._function(0),
            "$coin": str(chance.random() < 0.5),
            "$continues": str(self._continues),
            "$functions": textwrap.indent("\n\n".join(self._functions), "    "),
        }
        self.source = MODULE
        for name, text in parts.items():
            self.source = self.source.replace(name, text)
        file = f"{__file__}.{seed}"  # The check for what cannot be replayed reads the source.
        linecache.cache[file] = (0, None, self.source.splitlines(True), file)
        self._code = compile(self.source, file, "exec")

    def workflow(self, duration):
        """The class. `duration` gives the seconds that a labelled timer takes."""
        names = globals() | {"asyncio": asyncio, "duration": duration, "ticks": itertools.count()}
        exec(self._code, names)

        class Flow(Workflow[Input]):
            type = "flow"
            run = names["run"]

        return Flow

    def _function(self, depth, is_child=False, kinds=None):
        count = self._chance.randint(1, 2) + (depth == 3)
        body = [self._statement(depth, is_child, kinds) for _ in range(count)]
        name = f"part_{len(self._functions)}"
        text = "\n".join([*body, f"log.append('{name}')", f"return '{name}'"]).replace("@", name)
        self._functions.append(f"async def {name}():\n{textwrap.indent(text, '    ')}")
        return name

    def _statement(self, depth, is_child, kinds):
        chance, (simple, compound) = self._chance, STYLES[self.style]
        simple = [kind for kind in simple if not (is_child and kind in ("child", "signal"))]
        if self._continues:  # It would wait for that step, which an outage really delays.
            simple = [kind for kind in simple if kind != "note"]
        kind = chance.choice(kinds or (compound if chance.random() < depth * 0.27 else simple))
        text = textwrap.dedent(TEMPLATES[kind]).strip()
        for name in ("$a", "$b"):
            if name in text:
                text = text.replace(name, self._function(depth - 1, is_child))
        if "$cleanup" in text:  # It runs beside the code that has left the loop.
            alone = ["values"] if self.style == "steps in turn" else None
            text = text.replace("$cleanup", self._function(0, is_child, alone))
        return text.replace("$coin", str(chance.random() < 0.5)).replace(
            "$name", chance.choice("xy")
        )
