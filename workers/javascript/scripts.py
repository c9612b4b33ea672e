"""Finding which of a release's maps belongs to the script that a frame names."""

import re
from urllib.parse import unquote

from bson import ObjectId

from warrener.db import Document
from warrener.tracking.releases import LONGEST_NAME

_QUERY = re.compile(r"[?#].*", re.DOTALL)
_RELATIVE = re.compile(r"^(?:[.~]*/)+")
_MAX_CACHED = 32


class ScriptIndex:
    """Matches whole path segments, so the map of `app.js` is not used for `vendor-app.js`."""

    def __init__(self, maps: list[Document]) -> None:
        self._maps: dict[str, ObjectId] = {}
        self._found: dict[str, ObjectId | None] = {}
        # `originFileName` wins, as in Hawk. `mapFileName` tells `a/index.js` from `b/index.js`.
        for field in ("originFileName", "mapFileName"):
            for listed in maps:
                if isinstance(name := listed.get(field), str):
                    path = _RELATIVE.sub("", _path_of(name)).removesuffix(".map")
                    for known_as in (_RELATIVE.sub("", name), path, f"{path}.js"):
                        self._maps.setdefault(known_as, listed["_id"])
        self._maps.pop("", None)
        cached = _MAX_CACHED * LONGEST_NAME if self._maps else 0
        self.size = 4 * LONGEST_NAME + cached + sum(len(name) + 150 for name in self._maps)

    def map_of(self, file: str) -> ObjectId | None:
        if not self._maps:
            return None
        file = file[:LONGEST_NAME]
        if file not in self._found:
            if len(self._found) == _MAX_CACHED:
                self._found.clear()
            self._found[file] = self._longest_match(file) or self._longest_match(_path_of(file))
        return self._found[file]

    def _longest_match(self, path: str) -> ObjectId | None:
        """With its query, a path matches only a script that was named with that query."""
        query = "".join(_QUERY.findall(path))
        path = path.removesuffix(query)
        while path and path + query not in self._maps:
            path = path.partition("/")[2]
        return self._maps[path + query] if path else None


def _path_of(url: str) -> str:
    return unquote(_QUERY.sub("", url)).replace("\\", "/")
