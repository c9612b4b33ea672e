"""The pages that list, replay and discard stashed tasks."""

import asyncio
import re
import time
from collections import defaultdict

from aiohttp import web

from warrener._util.text import plural
from warrener.client.stash import Selection, StashedTask, StashQueue, fingerprint
from warrener.dashboard.backend import BACKEND
from warrener.dashboard.formats import link
from warrener.dashboard.responses import form_field, redirect, render, render_problem
from warrener.errors import WarrenerError
from warrener.protocol.message import STASHED_AT, Message

routes = web.RouteTableDef()

SHOWN = 200
_TIMEOUT = 8  # seconds
_NUMBERS_AND_IDS = re.compile(r"\b[0-9a-f-]*\d[0-9a-f-]*\b")


class _StashedBefore(Selection, frozen=True):
    """The tasks stashed before a page was rendered. A limit alone could match newer ones."""

    until: int = 0

    def includes(self, message: Message) -> bool:
        return message.number(STASHED_AT) <= self.until


@routes.get("/stash")
async def show_stashes(request: web.Request) -> web.Response:
    if "type" in request.query:
        return await _show_stash(request, request.query["type"])
    fleet = await request.app[BACKEND].status()
    workers = sorted((w for w in fleet.workers if w.stashed), key=lambda w: -w.stashed)
    return render(request, "stashes", workers=workers)


async def _show_stash(request: web.Request, type: str) -> web.Response:
    backend = request.app[BACKEND]
    stash = StashQueue(backend.transport, type)
    groups: dict[str, list[tuple[str, StashedTask]]] = defaultdict(list)

    def add(message: Message) -> None:
        task = StashedTask.preview(message)
        groups[_NUMBERS_AND_IDS.sub("#", task.reason)].append((fingerprint(message), task))

    lock = backend.stash_locks[type]
    try:
        await asyncio.wait_for(lock.acquire(), _TIMEOUT)
    except TimeoutError:
        advice = f"A replay or discard of {type} is still under way."
        return render_problem(request, 503, "This stash is busy", advice)
    try:
        total, now = await stash.count(), int(time.time() * 1000)
        shown = await stash.browse(Selection(limit=SHOWN), add)
    finally:
        lock.release()
    commonest = sorted(groups.values(), key=len, reverse=True)
    return render(
        request, "stash", type=type, total=total, shown=shown, groups=commonest, counted_at=now
    )


@routes.post("/stash/{action:replay|discard}")
async def replay_or_discard(request: web.Request) -> web.Response:
    backend, type = request.app[BACKEND], await form_field(request, "type")
    stash = StashQueue(backend.transport, type)
    selection = _selection(await form_field(request, "tasks"), await form_field(request, "counted"))
    replays = request.match_info["action"] == "replay"
    act, done = (stash.replay, "Replayed") if replays else (stash.purge, "Discarded")
    flash: asyncio.Future[str] = asyncio.Future()

    async def run_action() -> None:
        try:
            async with backend.stash_locks[type]:
                flash.set_result(f"{done} {plural(await act(selection), 'task')}.")
        except WarrenerError as error:
            flash.set_result(f"It stopped early, and the rest are still stashed: {error}")

    await stash.count()  # If the broker is down, this raises and the page says so.
    backend.jobs.start(run_action())
    await asyncio.wait([flash], timeout=_TIMEOUT)
    backend.invalidate_status()
    if not flash.done():
        return redirect("/", f"Still working through the stash of {type}. It goes on by itself.")
    return redirect(link("/stash", type=type), flash.result())


def _selection(tasks: str, counted: str) -> Selection:
    """Read the form's choice. "All" leaves out tasks stashed after the page was rendered."""
    if fingerprints := tasks.split():
        return Selection(fingerprints=set(fingerprints), limit=len(fingerprints))
    if found := re.fullmatch(r"([0-9]{1,12}) at ([0-9]{1,15})", counted):
        return _StashedBefore(limit=int(found[1]), until=int(found[2]))
    raise WarrenerError("no tasks were chosen")
