"""Tracked errors: a project's groups, and one group in full."""

import asyncio

from aiohttp import web
from bson import ObjectId
from bson.errors import InvalidId

from warrener.dashboard.backend import BACKEND
from warrener.dashboard.responses import form_field, redirect, render
from warrener.db import Mongo
from warrener.errors import WarrenerError
from warrener.tracking.admin import browse, groups, marks
from warrener.tracking.admin.filters import Filter
from warrener.tracking.admin.groups import STATUS_FILTERS, Group
from warrener.tracking.admin.projects import project_names
from warrener.tracking.grouping.frames import own_frame
from warrener.tracking.grouping.key import describe_rule
from warrener.tracking.marks import Mark
from warrener.tracking.projects import Project, find_project

routes = web.RouteTableDef()

_MARKS: dict[str, Mark | None] = {"resolve": "resolved", "ignore": "ignored", "reopen": None}
_LONGEST_SEARCH = 200
_CHART_DAYS = 30
_OCCURRENCES = 10


@routes.get("/errors")
async def list_groups(request: web.Request) -> web.Response:
    db, query = request.app[BACKEND].db, request.query
    if not (names := await project_names(db)):
        return render(request, "no_projects")
    project = await _project(db, query.get("project") or next(iter(names)))
    tab, search = query.get("status") or "open", " ".join(query.get("q", "").split())
    if tab not in STATUS_FILTERS:
        raise web.HTTPNotFound
    if len(search) > _LONGEST_SEARCH or not search.isprintable():
        raise WarrenerError(f"a search is up to {_LONGEST_SEARCH} printable characters")
    page = await browse.browse_groups(
        db, project, STATUS_FILTERS[tab], search, _cursor(query.get("after"))
    )
    return render(
        request,
        "errors",
        projects=names,
        project=project.id,
        tabs=STATUS_FILTERS,
        tab=tab,
        search=search,
        page=page,
        later_page="after" in query,
        trend_days=browse.TREND_DAYS,
    )


@routes.get("/errors/{project}/{group}")
async def show_group(request: web.Request) -> web.Response:
    db, chosen = request.app[BACKEND].db, request.query.get("occurrence")
    group, first = await _group(db, request), chosen == "first"
    before = _object_id(request.query.get("before"))
    where = Filter(event_id=groups.event_id_in(request.match_info["group"], group))
    id = None if first else _object_id(chosen)
    payload, trend, occurrences = await asyncio.gather(
        groups.read_occurrence(db, group, first=first, id=id, where=where),
        browse.read_trend(db, group, _CHART_DAYS),
        browse.list_occurrences(db, group, before, _OCCURRENCES + 1),
    )
    return render(
        request,
        "error",
        group=group,
        event=payload,
        grouped_by=describe_rule(group.grouped_by),
        own_frame=own_frame(payload.get("backtrace")),
        chosen=chosen or where.event_id,
        before=before,
        trend=trend,
        occurrences=occurrences[:_OCCURRENCES],
        has_older=len(occurrences) > _OCCURRENCES,
    )


@routes.post("/errors/{project}/{group}/{action:resolve|ignore|reopen}")
async def mark_group(request: web.Request) -> web.Response:
    db, mark = request.app[BACKEND].db, _MARKS[request.match_info["action"]]
    group = await marks.mark_group(db, await _group(db, request), mark)
    flash = f"{(mark or 'reopened').capitalize()}: {group.title[:100]}"
    return redirect(await form_field(request, "back"), flash)


@routes.get("/project/{project:[0-9a-f]+}/event/{group:[0-9a-f]+}/{rest:.*}")
async def follow_alert(request: web.Request) -> web.Response:
    """Alerts link to errors with Hawk's paths, so redirect those to ours."""
    return redirect("/errors/{project}/{group}".format_map(request.match_info))


@routes.get("/project/{project:[0-9a-f]+}")
async def follow_digest(request: web.Request) -> web.Response:
    return redirect("/errors?project={project}".format_map(request.match_info))


async def _group(db: Mongo, request: web.Request) -> Group:
    project = await _project(db, request.match_info["project"])
    try:
        return await groups.choose_group(db, [project], request.match_info["group"])
    except WarrenerError:
        raise web.HTTPNotFound from None


async def _project(db: Mongo, id: str) -> Project:
    if ObjectId.is_valid(id) and (project := await find_project(db, id)):
        return project
    raise web.HTTPNotFound


def _object_id(text: str | None) -> ObjectId | None:
    try:
        return ObjectId(text) if text else None
    except InvalidId:
        raise web.HTTPNotFound from None


def _cursor(text: str | None) -> browse.Cursor | None:
    if not text:
        return None
    try:
        day, time, id = text.split("_")
        return browse.Cursor(float(day), float(time), ObjectId(id))
    except (ValueError, InvalidId):
        raise web.HTTPNotFound from None
