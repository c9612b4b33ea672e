"""Finding which of a release's maps belongs to the script that a frame names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from bson import ObjectId

from warrener.db import Document
from warrener.tracking.releases import AMBIGUOUS, LONGEST_NAME

_QUERY = re.compile(r"[?#].*", re.DOTALL)
_RELATIVE = re.compile(r"^(?:[.~]*/)+")
_LIBRARIES = "node_modules/"
_MAX_CACHED = 32


class ScriptIndex:
    """Matches whole path segments, so the map of `app.js` is not used for `vendor-app.js`.

    `listed` are the maps of a `releases` document, and `bundled` are rows of `sourceMaps`. A path
    that different maps claim has no map, since a wrong source is worse than none.
    """

    def __init__(self, listed: Sequence[Document], bundled: Sequence[Document] = ()) -> None:
        self._maps: dict[str, ObjectId | None] = {}
        self._found: dict[str, ObjectId | None] = {}
        self._add([row for row in bundled if row["dist"]], "script", "checksum")
        self._add([row for row in bundled if not row["dist"]], "script", "checksum")
        # `originFileName` wins, as in Hawk. `mapFileName` tells `a/index.js` from `b/index.js`.
        self._add(listed, "originFileName", "mapFileName")
        self._add(listed, "mapFileName", "mapFileName")
        self._maps.pop("", None)
        self.is_empty = not self._maps
        self.with_debug_id = {row["_id"] for row in bundled if row["debugId"]}
        cached = 0 if self.is_empty else _MAX_CACHED * LONGEST_NAME
        self.size = 4 * LONGEST_NAME + cached + sum(len(name) + 200 for name in self._maps)

    def map_of(self, file: str) -> ObjectId | None:
        if self.is_empty:
            return None
        file = file[:LONGEST_NAME]
        if file not in self._found:
            if len(self._found) == _MAX_CACHED:
                self._found.clear()
            self._found[file] = self._maps.get(self._match(file) or self._match(_path_of(file)))
        return self._found[file]

    def _add(self, maps: Sequence[Document], name_field: str, identity_field: str) -> None:
        """Give these maps the paths that have none yet."""
        claims: defaultdict[str, dict[Any, ObjectId | None]] = defaultdict(dict)
        for each in maps:
            if isinstance(name := each.get(name_field), str):
                id = None if each.get(AMBIGUOUS) else each["_id"]
                path = _RELATIVE.sub("", _path_of(name)).removesuffix(".map")
                for known_as in (_RELATIVE.sub("", name), path, f"{path}.js"):
                    claims[known_as].setdefault(str(each.get(identity_field)), id)
        for path, ids in claims.items():
            if self._maps.get(path) is None:
                self._maps[path] = next(iter(ids.values())) if len(ids) == 1 else None

    def _match(self, file: str) -> str:
        """The longest known end of a path. With a query, it must be known with that query."""
        query = "".join(_QUERY.findall(file))
        path = file.removesuffix(query)
        while path and path + query not in self._maps:
            path = path.partition("/")[2]
        # Nearly every library has an `index.js`, and so do Node's own modules.
        is_foreign = _LIBRARIES in file.replace("\\", "/") and _LIBRARIES not in path
        return path + query if path and not (is_foreign or file.startswith("node:")) else ""


def _path_of(url: str) -> str:
    return unquote(_QUERY.sub("", url)).replace("\\", "/")
