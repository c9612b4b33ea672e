"""The browser and the system that a User-Agent header names."""

from functools import lru_cache

from ua_parser import OS, Domain, UserAgent, load_lazy_builtins
from ua_parser.regex import Resolver

_LONGEST_HEADER = 512


class UserAgents:
    def __init__(self) -> None:
        browsers, systems, _devices = load_lazy_builtins()
        self._resolve = Resolver((browsers, systems, []))
        self._cached = lru_cache(maxsize=1024)(self._describe)

    def describe(self, header: str) -> dict[str, str]:
        return self._cached(header[:_LONGEST_HEADER])

    def _describe(self, header: str) -> dict[str, str]:
        found = self._resolve(header, Domain.USER_AGENT | Domain.OS)
        system, browser = found.os or OS(), found.user_agent or UserAgent()
        return {
            "os": system.family,
            "osVersion": _version(system),
            "browser": browser.family,
            "browserVersion": _version(browser),
        }


def _version(product: OS | UserAgent) -> str:
    return ".".join(part or "0" for part in (product.major, product.minor, product.patch))
