"""Naming the function around a position in JavaScript or TypeScript."""

import re
import time

import tree_sitter_typescript
from tree_sitter import Language, Node, Parser, Tree

MAX_SIZE = 2 * 2**20
MAX_SECONDS = 0.5  # of CPU; valid code of the largest size needs about a third of it

_TYPESCRIPT = Language(tree_sitter_typescript.language_typescript())
_TSX = Language(tree_sitter_typescript.language_tsx())  # reads JavaScript and JSX too
_CHUNK = 2**16
_BYTES_PER_NODE = 140
_MAX_DEPTH = 200
_LONGEST_NAME = 200

_SCRIPT = re.compile(rb"<script\b[^<>]*>(.*?)(?:</script>|\Z)", re.DOTALL)
_CLASSES = {"class", "class_declaration", "abstract_class_declaration"}
_FUNCTIONS = {
    *("function_declaration", "generator_function_declaration", "method_definition"),
    *("function_expression", "generator_function", "arrow_function"),
}
# An anonymous function or class is named by this field of its parent, by the parent's type.
_NAMING_FIELDS = {
    "variable_declarator": "name",
    "public_field_definition": "name",
    "pair": "key",
    "assignment_expression": "left",
}


class FunctionNames:
    """A source that is too large, or too slow to parse, has no names and a size of 0."""

    def __init__(self, file: str, code: bytes) -> None:
        self._code = code
        self._tree = _parse(file.partition("?")[0], code) if 0 < len(code) <= MAX_SIZE else None
        self.size = self._tree.root_node.descendant_count * _BYTES_PER_NODE if self._tree else 0

    def name_at(self, offset: int) -> str | None:
        """The innermost named function around a byte offset, as `[async ][Class.]name`."""
        path = self._path_to(offset)
        for depth in range(len(path) - 1, 0, -1):
            function = path[depth]
            if function.type in _FUNCTIONS and (name := self._name(path, depth)):
                body = depth - (1 if function.type == "method_definition" else 2)
                is_member = body > 1 and path[body - 1].type in _CLASSES
                if is_member and (owner := self._name(path, body - 1)):
                    name = f"{owner}.{name}"
                is_async = any(child.type == "async" for child in function.children)
                return f"async {name}" if is_async else name
        return None

    def _path_to(self, offset: int) -> list[Node]:
        """The nodes around a byte, outermost first."""
        if self._tree is None:
            return []
        path = [self._tree.root_node]
        leaf = path[0].descendant_for_byte_range(offset, offset + 1)
        while leaf and path[-1] != leaf and len(path) < _MAX_DEPTH:
            if (child := path[-1].child_with_descendant(leaf)) is None:
                break
            path.append(child)
        return path

    def _name(self, path: list[Node], depth: int) -> str | None:
        name, parent = path[depth].child_by_field_name("name"), path[depth - 1]
        if name is None and parent.type in _NAMING_FIELDS:
            name = parent.child_by_field_name(_NAMING_FIELDS[parent.type])
        if name is None or name.end_byte - name.start_byte > _LONGEST_NAME:
            return None
        return self._code[name.start_byte : name.end_byte].decode(errors="ignore").strip("'\"")


def _parse(file: str, code: bytes) -> Tree | None:
    is_component = file.endswith((".vue", ".svelte", ".html"))
    if is_component:
        code = _without_markup(code)
    # `<T>value` is a cast in one grammar and an element in the other.
    parser = Parser(_TYPESCRIPT if is_component or file.endswith((".ts", ".mts", ".cts")) else _TSX)
    deadline = time.thread_time() + MAX_SECONDS
    try:
        return parser.parse(
            lambda offset, _point: code[offset : offset + _CHUNK],
            progress_callback=lambda _offset, _has_error: time.thread_time() > deadline,
        )
    except ValueError:  # it ran out of time
        return None


def _without_markup(component: bytes) -> bytes:
    """Blank all but the scripts, which keep their offsets."""
    code = bytearray(b"\n" * len(component))
    for script in _SCRIPT.finditer(component):
        code[script.start(1) : script.end(1)] = script[1]
    return bytes(code) if code.strip() else component  # a loader may have left only the script
