"""What a handler may say to a BPMN engine. Importing it needs no extra."""

from collections.abc import Mapping
from typing import Any

import msgspec

from warrener.errors import NonCriticalError

__all__ = ["BpmnError", "Variable"]


class BpmnError(NonCriticalError):
    """An error that a BPMN model catches by its `code`. Without an engine, the task is stashed."""

    def __init__(
        self, code: str, message: str = "", variables: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(code, message, variables)
        self.code = code
        self.message = message
        self.variables = variables

    def __str__(self) -> str:
        return f"{self.code}: {self.message}".removesuffix(": ")


class Variable(msgspec.Struct, frozen=True, rename="camel"):
    """A variable as Camunda's REST API writes it, for a type that Python's does not imply."""

    value: Any = None
    type: str | None = None
    value_info: dict[str, Any] = {}
