"""The fleet's figures, and pausing a worker."""

from aiohttp import web

from warrener import status
from warrener.dashboard.backend import BACKEND
from warrener.dashboard.pages import field, go_to, render
from warrener.runtime.monitoring.control import SAMPLES
from warrener.status.figures import add_histories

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
async def steer(request: web.Request) -> web.Response:
    backend, type = request.app[BACKEND], await field(request, "type")
    if request.match_info["action"] == "pause":
        await status.pause(backend.transport, type)
        news = f"Paused {type}. The tasks that are running will finish."
    else:
        await status.resume(backend.transport, type)
        news = f"Resumed {type}."
    backend.changed()
    return go_to("/", news)
