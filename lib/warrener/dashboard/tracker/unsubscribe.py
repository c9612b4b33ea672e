"""The page behind the Unsubscribe link in an alert's mail. Its path is Hawk's."""

from aiohttp import web

from warrener.dashboard.backend import BACKEND
from warrener.dashboard.responses import redirect, render
from warrener.tracking.admin import rules
from warrener.tracking.admin.projects import name_of
from warrener.tracking.projects import Project, find_project

routes = web.RouteTableDef()

_PATH = "/unsubscribe/{project:[0-9a-f]{24}}/{rule}"


@routes.get(_PATH)
async def ask(request: web.Request) -> web.Response:
    """Mail servers follow links to check them, so opening the page changes nothing."""
    project, rule = await _rule(request)
    address = rule.channels.get("email") if rule.enabled else None
    return render(request, "unsubscribe", name=name_of(project), address=address, url=request.path)


@routes.post(_PATH)
async def unsubscribe(request: web.Request) -> web.Response:
    project, rule = await _rule(request)
    await rules.stop_mail(request.app[BACKEND].db, project, rule.id)
    return redirect(request.path, "Unsubscribed.")


async def _rule(request: web.Request) -> tuple[Project, rules.Rule]:
    if project := await find_project(request.app[BACKEND].db, request.match_info["project"]):
        for rule in rules.list_rules(project):
            if rule.id == request.match_info["rule"]:
                return project, rule
    raise web.HTTPNotFound
