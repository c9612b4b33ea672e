"""Frames, reduced to what stays the same from one deploy or call to the next."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from warrener.tracking.cleanup import Payload, objects_in

_LONGEST_NAME = 400
_WIDE_COLUMN = 80
_WIDEST_WRITTEN_COLUMN = 200

_NO_FILE = {"", "<anonymous>", "[native code]", "native", "unknown location"}
_RUNTIME = re.compile(
    r"^(?:node:|internal/|<frozen )|/[Ll]ib/(?:python[\d.]+/|ruby/)(?!.*-packages/)"
)
_LIBRARY_PATH = re.compile(r"(?:^|/)(?:node_modules|(?:site|dist)-packages|vendor|gems|pkg/mod)/")
_LIBRARY_MODULE = re.compile(r"(?:javax?|jdk|sun|kotlinx?|android|androidx|org\.springframework)\.")

_ORIGIN = re.compile(r"^[\w+.-]+://[^/]*/*|[?#].*", re.DOTALL)
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|(?:https?|file|[\w-]+-extension)://")
# Many files have these names, so their folder is needed to tell them apart.
_COMMON_NAME = re.compile(
    r"(?:__init__|index|mod|views|models|tasks|forms|admin|serializers|services?|handlers?|utils"
    r"|controller|routes?|\+?page|layout)\.\w+"
)
_CONTENT_HASH = re.compile(
    r"""(?<![A-Za-z0-9])(?=[a-f]*\d)[0-9a-f]{6,}(?![A-Za-z0-9])
      | (?<=[.-]) (?![A-Z]?[a-z_-]+(?:\.|$)) [\w-]{8} (?=\.[cm]?js$|$)   # Vite's and esbuild's
      | (?<![A-Za-z0-9_]) (?!v\d[.:](?!\d|[cm]?js$)|v\d$)   # api.v1 and api.v2 are different code
        v?\d+(?:[._-]\d+)*(?![A-Za-z0-9_])                  # a version or a number
    """,
    re.VERBOSE,
)
_GENERATED = re.compile(
    r"""\$\$.*                                  # Java's lambdas and proxies
      | (?:(?<=\$)|(?<=\$Proxy)|(?<=Accessor)|(?<=\.func)|(?<=_callee)|(?<=lambda_method))\d+
      | (?:(?<=>[bdg]__)|(?<=DisplayClass))[\d_]+       # .NET's closures
      | ::h[0-9a-f]{16}$ | (?<=<lambda_)[0-9a-f]+       # Rust's and C++'s hashes
      | (?<=\{closure):[^}]*                    # PHP names a closure by its path and line
      | (?<=_erb)_[\d_]+ | 0x[0-9a-f]+
    """,
    re.VERBOSE,
)
# How a JavaScript engine describes the call, which is no part of the function's name.
_CALL = re.compile(r"^(?:async |new )?(?:(?:Object|Module|module|exports)\.)*| \[as .*|(?:/<)+$")
_ANONYMOUS = re.compile(r"(?:^|\.)(?:\?|<anonymous>|anonymous|Anonymous function|)$")


class Frame(NamedTuple):
    place: str
    """Its module, or else its file."""
    file: str
    function: str
    """Empty if it has no name."""
    in_app: bool


class Stack(NamedTuple):
    frames: list[Frame]
    """The application's frames, or all if it has none. Innermost first, without minified ones."""
    is_exact: bool = False
    """False if the innermost of them has no name or was minified, so that other bugs share it."""
    is_minified: bool = False
    source_line: str = ""
    """The code at the innermost frame, if that frame has no name."""


def stack_of(backtrace: Any) -> Stack:
    sent = objects_in(backtrace)
    described = [(raw, frame) for raw in sent if (frame := frame_of(raw)).place]
    chosen = [pair for pair in described if pair[1].in_app] or described
    if not chosen:
        return Stack([])
    minified = minified_files(sent)
    frames = [frame for _, frame in chosen if frame.file not in minified]
    innermost, frame = chosen[0]
    if frame.file in minified:
        return Stack(frames, is_minified=True)
    if frame.function:
        return Stack(frames, is_exact=True)
    return Stack(frames, source_line=_source_line(innermost))


def own_frame(backtrace: Any) -> Payload:
    """The innermost frame of the application's own code, else the innermost that has a file."""
    frames = [frame for frame in objects_in(backtrace) if frame.get("file")]
    return next((frame for frame in frames if frame_of(frame).in_app), frames[0] if frames else {})


def frame_of(frame: Payload) -> Frame:
    get = frame.get
    file, function, in_app = _name(get("file")), _name(get("function")), get("in_app")
    if get("mapped"):  # the SDK's path, module and verdict were those of the bundle
        return _describe(file, function, "", "", None)
    in_app = in_app if type(in_app) is bool else None
    return _describe(file, function, _name(get("abs_path")), _name(get("module")), in_app)


def minified_files(frames: list[Payload]) -> set[str]:
    """One telling frame is enough, since a bundle's other frames may look ordinary."""
    return {frame_of(frame).file for frame in frames if _looks_minified(frame)}


def without_generated(name: str) -> str:
    return _GENERATED.sub("", name[-_LONGEST_NAME:])


def _name(value: Any) -> str:
    return value[-_LONGEST_NAME:] if type(value) is str else ""


@lru_cache(maxsize=16_384)
def _describe(file: str, function: str, path: str, module: str, in_app: bool | None) -> Frame:
    if file in _NO_FILE and not (module or (function and file == "unknown location")):
        return Frame("", "", "", False)
    file, path = file.replace("\\", "/"), (path or file).replace("\\", "/")
    if _RUNTIME.search(path):
        in_app = False
    elif in_app is None:
        is_library = _LIBRARY_PATH.search(path) or _LIBRARY_MODULE.match(module)
        in_app = not (is_library or file in _NO_FILE)
    function = _CALL.sub("", without_generated(function))
    if _ANONYMOUS.search(function):
        function = ""
    elif file.startswith(("http://", "https://")):
        function = function.rpartition(".")[2]  # only some browsers name the receiver
    file = _stable_path(file)
    module = "" if module == "__main__" else _CONTENT_HASH.sub("", without_generated(module))
    return Frame(module or file, file, function, in_app)


def _stable_path(path: str) -> str:
    """Nothing says where an absolute path's install folder ends, so little of one is kept."""
    *folders, name = _ORIGIN.sub("", path).split("/")
    if _ABSOLUTE.match(path):
        folders = folders[-1:] if _COMMON_NAME.fullmatch(name) else []
        folders = [folder for folder in folders if not re.search(r"\d", folder)]
    parts = (_CONTENT_HASH.sub("", part) for part in (*folders, name) if part not in (".", ".."))
    return "/".join(filter(None, parts)) or "/"


def _looks_minified(frame: Payload) -> bool:
    column = frame.get("column")
    if type(column) is not int or frame.get("mapped"):
        return False
    if column > _WIDEST_WRITTEN_COLUMN or ".min." in _name(frame.get("file")):
        return True
    name = frame_of(frame).function.rpartition(".")[2]
    if frame.get("line") == 1:
        return len(name) <= 2 or column > _WIDE_COLUMN
    return 0 < len(name) <= 2 and column > _WIDE_COLUMN


def _source_line(frame: Payload) -> str:
    rows = objects_in(frame.get("sourceCode"))
    lines = (_name(row.get("content")) for row in rows if row.get("line") == frame.get("line"))
    return "".join(next(lines, "").split())
