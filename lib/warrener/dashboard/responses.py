"""Responses: pages, redirects and explanations of failures."""

import asyncio
import re
from typing import Any
from urllib.parse import quote, unquote

from aiohttp import web
from aiohttp.typedefs import Handler
from jinja2 import ChoiceLoader, Environment, PackageLoader
from pymongo.errors import OperationFailure, PyMongoError

from warrener.dashboard import formats
from warrener.errors import BrokerError, WarrenerError
from warrener.masking import mask_text

CSRF_TOKEN = web.RequestKey("csrf_token", str)
SIGNED_IN = web.RequestKey("signed_in", bool)

_FLASH_COOKIE = "warrener_flash"
_TIMEOUT = 20  # seconds
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}

_templates = Environment(
    loader=ChoiceLoader(
        [PackageLoader("warrener.dashboard"), PackageLoader("warrener.dashboard.tracker")]
    ),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(formats.FILTERS)
_templates.globals.update(link=formats.link, masked=mask_text)


def render(request: web.Request, name: str, /, status: int = 200, **values: Any) -> web.Response:
    flash = unquote(request.cookies.get(_FLASH_COOKIE, ""))
    html = _templates.get_template(f"{name}.html").render(
        section=request.path.split("/")[1] or "fleet",
        here=request.rel_url.raw_path_qs,
        csrf_token=request.get(CSRF_TOKEN),
        signed_in=request.get(SIGNED_IN),
        flash=flash,
        **values,
    )
    body = html.encode(errors="replace")  # a task's text may hold half of a surrogate pair
    response = web.Response(body=body, status=status, content_type="text/html", charset="utf-8")
    if flash:
        response.del_cookie(_FLASH_COOKIE)
    return response


def render_problem(request: web.Request, status: int, title: str, advice: str) -> web.Response:
    retry = status > 500 and request.method == "GET"  # An action is never retried.
    back = request.headers.get("Referer", "").partition(request.host)[2]
    if request.method == "GET" or not _OWN_PATH.fullmatch(back):
        back = ""
    return render(
        request, "problem", status=status, title=title, advice=advice, retry=retry, back=back
    )


def redirect(path: str, flash: str = "") -> web.Response:
    """Redirect to `path`, or to / if it is not local. `flash` is shown once, on the next page."""
    response = web.Response(
        status=303, headers={"Location": path if _OWN_PATH.fullmatch(path) else "/"}
    )
    if flash:
        value = quote(flash[:300], errors="replace")
        response.set_cookie(_FLASH_COOKIE, value, max_age=30, httponly=True, samesite="Strict")
    return response


async def form_field(request: web.Request, name: str) -> str:
    try:
        value = (await request.post()).get(name, "")
    except (ValueError, LookupError):
        raise web.HTTPBadRequest(text="The form cannot be read.\n") from None
    return value if isinstance(value, str) else ""


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    is_asset = request.path.startswith("/static/")
    response.headers["Cache-Control"] = "no-cache" if is_asset else "no-store"


@web.middleware
async def explain_failures(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        async with asyncio.timeout(_TIMEOUT):
            return await handler(request)
    except web.HTTPNotFound:
        return render_problem(
            request, 404, "There is no such page", "It may have been removed since."
        )
    except web.HTTPMethodNotAllowed:
        return render_problem(request, 405, "This address is for a button", "Nothing was changed.")
    except TimeoutError:
        advice = f"A server that this page reads gave no answer in {_TIMEOUT} seconds."
        return render_problem(request, 504, "That took too long", advice)
    except BrokerError as error:
        return render_problem(request, 503, "The broker is out of reach", _sentence(error))
    except OperationFailure as error:
        reason = (error.details or {}).get("errmsg", error.code)
        return render_problem(request, 502, "MongoDB refused", _sentence(reason))
    except PyMongoError:
        advice = "This page reads from it. Check MONGO_URL, or run `warrener dev` in the fleet."
        return render_problem(request, 503, "MongoDB is out of reach", advice)
    except WarrenerError as error:
        return render_problem(request, 400, "That cannot be done", _sentence(error))


def _sentence(words: object) -> str:
    text = str(words).rstrip(".")
    return f"{text[:1].upper()}{text[1:]}."
