"""Stashed tasks, and the ways out of the stash."""

import asyncio
import re
import time
from collections import defaultdict

from aiohttp import web

from warrener.client.stash import Entry, Selection, Stash, fingerprint
from warrener.dashboard.backend import BACKEND
from warrener.dashboard.formats import link, plural
from warrener.dashboard.pages import field, go_to, problem, render
from warrener.errors import WarrenerError
from warrener.protocol.message import STASHED_AT, Message

routes = web.RouteTableDef()

SHOWN = 200
_PATIENCE = 8  # seconds
_PARTICULARS = re.compile(r"\b[0-9a-f-]*\d[0-9a-f-]*\b")  # numbers and ids


class _Counted(Selection, frozen=True):
    """Tasks that a page counted. Had some left since, a number alone would reach newer ones."""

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
    stash = Stash(backend.transport, type)
    groups: dict[str, list[tuple[str, Entry]]] = defaultdict(list)

    def see(message: Message) -> None:
        entry = Entry.glance(message)
        groups[_PARTICULARS.sub("#", entry.reason)].append((fingerprint(message), entry))

    turn = backend.stash_turns[type]
    try:
        await asyncio.wait_for(turn.acquire(), _PATIENCE)
    except TimeoutError:
        advice = f"A replay or discard of {type} is still under way."
        return problem(request, 503, "This stash is busy", advice)
    try:
        total, now = await stash.count(), int(time.time() * 1000)
        shown = await stash.look(Selection(limit=SHOWN), see, lambda: None)
    finally:
        turn.release()
    commonest = sorted(groups.values(), key=len, reverse=True)
    return render(
        request, "stash", type=type, total=total, shown=shown, groups=commonest, counted_at=now
    )


@routes.post("/stash/{action:replay|discard}")
async def empty_stash(request: web.Request) -> web.Response:
    backend, type = request.app[BACKEND], await field(request, "type")
    stash = Stash(backend.transport, type)
    selection = _selection(await field(request, "tasks"), await field(request, "counted"))
    replays = request.match_info["action"] == "replay"
    act, done = (stash.replay, "Replayed") if replays else (stash.purge, "Discarded")
    news: asyncio.Future[str] = asyncio.Future()

    async def carry_out() -> None:
        try:
            async with backend.stash_turns[type]:
                news.set_result(f"{done} {plural(await act(selection, lambda: None), 'task')}.")
        except WarrenerError as error:
            news.set_result(f"It stopped early, and the rest are still stashed: {error}")

    await stash.count()  # a broker that is down gets its own page
    backend.jobs.start(carry_out())
    await asyncio.wait([news], timeout=_PATIENCE)
    backend.changed()
    if not news.done():
        return go_to("/", f"Still working through the stash of {type}. It goes on by itself.")
    return go_to(link("/stash", type=type), news.result())


def _selection(tasks: str, counted: str) -> Selection:
    """Even "all" has bounds: what was stashed after the page was drawn has not been seen."""
    if fingerprints := tasks.split():
        return Selection(fingerprints=set(fingerprints), limit=len(fingerprints))
    if found := re.fullmatch(r"([0-9]{1,12}) at ([0-9]{1,15})", counted):
        return _Counted(limit=int(found[1]), until=int(found[2]))
    raise WarrenerError("no tasks were chosen")
