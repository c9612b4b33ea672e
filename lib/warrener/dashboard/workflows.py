"""Workflow runs, and one run as a timeline of its steps."""

import asyncio
from datetime import UTC, datetime
from typing import Any

import msgspec
from aiohttp import web

from warrener.dashboard.backend import BACKEND
from warrener.dashboard.formats import link
from warrener.dashboard.responses import form_field, redirect, render
from warrener.errors import InvalidTaskError, WarrenerError
from warrener.protocol import payloads
from warrener.workflows import RunInfo, StepInfo, UnknownRunError

routes = web.RouteTableDef()

_TABS = ("all", "running", "failed", "paused", "completed")
_RUNS_SHOWN = 50
_STEPS_SHOWN = 300
_MIN_WIDTH = 0.6  # percent, so that even an instant step has a visible bar


class Bar(msgspec.Struct):
    """A step's place on the timeline, in percent of the whole."""

    step: StepInfo
    seconds: float
    left: float
    width: float


@routes.get("/workflows")
async def list_runs(request: web.Request) -> web.Response:
    if id := request.query.get("run"):
        return await _show_run(request, id)
    tab = request.query.get("state") or "all"
    client = request.app[BACKEND].workflows
    runs = await client.list(state=None if tab == "all" else tab, limit=_RUNS_SHOWN + 1)
    return render(
        request,
        "runs",
        runs=runs[:_RUNS_SHOWN],
        more=len(runs) > _RUNS_SHOWN,
        tabs=_TABS,
        tab=tab,
    )


async def _show_run(request: web.Request, id: str) -> web.Response:
    client = request.app[BACKEND].workflows
    try:
        run, steps = await asyncio.gather(client.get(id), client.steps(id))
    except UnknownRunError:
        raise web.HTTPNotFound from None
    end = datetime.now(UTC) if run.state in ("pending", "running") else run.since
    awaited = (step.name for step in steps if step.kind == "signal" and step.state == "running")
    return render(
        request,
        "run",
        run=run,
        seconds=max((end - run.started).total_seconds(), 0),
        bars=[_bar(step, run, end) for step in steps[-_STEPS_SHOWN:]],
        names={step.number: step.name for step in steps},
        awaited=next(awaited, ""),
    )


@routes.post("/workflows/{action:signal|cancel|resume}")
async def act_on_run(request: web.Request) -> web.Response:
    client, id = request.app[BACKEND].workflows, await form_field(request, "run")
    match request.match_info["action"]:
        case "signal":
            name = await form_field(request, "name")
            await client.signal(id, name, _value(await form_field(request, "value")))
            flash = f"Sent the signal {name}."
        case "cancel":
            is_paused = (await client.get(id)).state == "paused"
            await client.cancel(id)
            flash = "Asked the run to cancel." + is_paused * (
                " It is paused, so it will do that when it goes on."
                " To end it now, use `warrener workflow terminate`."
            )
        case _:
            await client.resume(id)
            flash = "Resumed the run."
    return redirect(link("/workflows", run=id), flash)


def _value(json: str) -> Any:
    try:
        return payloads.Decoder[Any]()(json.strip().encode(errors="replace") or b"null")
    except InvalidTaskError:
        raise WarrenerError(
            'no signal was sent: its value must be JSON, such as 12, "yes" or {"by": "me"}'
        ) from None


def _bar(step: StepInfo, run: RunInfo, end: datetime) -> Bar:
    whole = max((end - run.started).total_seconds(), 0.001)
    seconds = max(((step.finished or end) - step.started).total_seconds(), 0)
    left = min(max(100 * (step.started - run.started).total_seconds() / whole, 0), 100 - _MIN_WIDTH)
    width = min(max(100 * seconds / whole, _MIN_WIDTH), 100 - left)
    return Bar(step, seconds, round(left, 2), round(width, 2))
