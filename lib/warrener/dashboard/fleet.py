"""The fleet's figures, and pausing a worker."""

from aiohttp import web

from warrener import status
from warrener.dashboard.backend import BACKEND
from warrener.dashboard.responses import form_field, redirect, render
from warrener.runtime.monitoring.control import SAMPLES
from warrener.status.model import add_histories

routes = web.RouteTableDef()


@routes.get("/")
async def show_fleet(request: web.Request) -> web.Response:
    fleet = await request.app[BACKEND].status()
    return render(
        request,
        "fleet",
        workers=fleet.workers,
        warnings=fleet.warnings,
        processes=len({(p.host, p.pid) for worker in fleet.workers for p in worker.processes}),
        samples=SAMPLES,
        done_history=add_histories([worker.done_history for worker in fleet.workers]),
        failed_history=add_histories([worker.failed_history for worker in fleet.workers]),
    )


@routes.post("/fleet/{action:pause|resume}")
async def pause_or_resume(request: web.Request) -> web.Response:
    backend, type = request.app[BACKEND], await form_field(request, "type")
    if request.match_info["action"] == "pause":
        await status.pause(backend.transport, type)
        flash = f"Paused {type}. The tasks that are running will finish."
    else:
        await status.resume(backend.transport, type)
        flash = f"Resumed {type}."
    backend.invalidate_status()
    return redirect("/", flash)
