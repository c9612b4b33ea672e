"""Who may see the pages, and which requests may act."""

import hmac
import secrets
from contextlib import suppress
from ipaddress import ip_address

from aiohttp import web
from aiohttp.typedefs import Handler

from warrener.dashboard.responses import (
    CSRF_TOKEN,
    SIGNED_IN,
    form_field,
    redirect,
    render,
    render_problem,
)
from warrener.env import Env
from warrener.errors import SettingError

_SESSION = "warrener_session"
_SHORTEST_TOKEN = 16


class AccessControl:
    def __init__(self, env: Env, host: str) -> None:
        self._token = env.get("DASHBOARD_TOKEN") or None
        names = (env.get("DASHBOARD_HOSTS") or "").lower().replace(",", " ").split()
        exposed = next((name for name in (host, *names) if not _is_loopback(name)), None)
        if self._token is None and exposed is not None:
            raise SettingError(
                f"the dashboard can discard tasks, so it answers at {exposed or 'all addresses'} "
                "only with DASHBOARD_TOKEN set. Make one: openssl rand -hex 24"
            )
        if self._token is not None and len(self._token) < _SHORTEST_TOKEN:
            raise SettingError(f"DASHBOARD_TOKEN needs at least {_SHORTEST_TOKEN} characters")
        self._names = {host.lower(), *names}
        # Both derive from the token, so they are valid on every replica until it changes.
        secret = _bytes(self._token or secrets.token_hex())
        self._session = hmac.new(secret, b"session", "sha256").hexdigest()
        self._csrf_token = hmac.new(secret, b"form", "sha256").hexdigest()

    @web.middleware
    async def check_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not self._is_our_host(request):
            raise web.HTTPMisdirectedRequest(
                text="The dashboard is not known by this name. Add it to DASHBOARD_HOSTS.\n"
            )
        acts = request.method not in ("GET", "HEAD")
        if acts and request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
            raise web.HTTPForbidden(text="Only the dashboard's own pages may act.\n")
        if request.path == "/login" or request.path.startswith("/static/"):
            return await handler(request)
        if self._token is not None and not _same(request.cookies.get(_SESSION, ""), self._session):
            return render(request, "login", status=401, next="/" if acts else request.path_qs)
        request[CSRF_TOKEN], request[SIGNED_IN] = self._csrf_token, self._token is not None
        if acts and not _same(await form_field(request, "key"), self._csrf_token):
            advice = "Nothing was changed. Go back and try again."
            return render_problem(request, 403, "That form is out of date", advice)
        return await handler(request)

    async def log_in(self, request: web.Request) -> web.Response:
        if request.method != "POST":  # The browser stays at this address after a failed sign-in.
            return redirect("/")
        next = await form_field(request, "next")
        if self._token is not None and not _same(await form_field(request, "token"), self._token):
            return render(request, "login", status=401, next=next, refused=True)
        response = redirect(next)
        secure = request.headers.get("Origin", "").startswith("https:")
        response.set_cookie(_SESSION, self._session, httponly=True, samesite="Lax", secure=secure)
        return response

    async def log_out(self, _request: web.Request) -> web.Response:
        response = redirect("/")
        response.del_cookie(_SESSION)
        return response

    def _is_our_host(self, request: web.Request) -> bool:
        """Prevent DNS rebinding, where another site points its name at our address."""
        with suppress(ValueError):
            name = request.url.host or ""
            own_address = request.get_extra_info("sockname", ("",))[0]
            return _is_loopback(name) or name in self._names or name == own_address
        return False


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(_bytes(given), _bytes(secret))


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
