"""Masking a log record's parameters, which have names only in the formatted line."""

from typing import Any

from warrener.masking import FILTERED, mask_text

from .fields import Fields, text

_MAX_EXAMINED = 100
_COMPARED_LENGTH = 100  # the line may hold only the start of a long one


def hide_parameters(record: Fields, field: str, line: str) -> Fields:
    """Copy the record, hiding each parameter in `field` that masking removes from the line."""
    masked = mask_text(line)
    if masked == line:
        return record

    def shown(index: int, value: Any) -> Any:
        part = text(value)[:_COMPARED_LENGTH]
        stays = index < _MAX_EXAMINED and masked.count(part) >= line.count(part)
        return value if stays else FILTERED

    parameters = record[field]
    if type(parameters) is dict:
        kept = {name: shown(index, value) for index, (name, value) in enumerate(parameters.items())}
        return record | {field: kept}
    if type(parameters) is list:
        return record | {field: [shown(index, value) for index, value in enumerate(parameters)]}
    return record | {field: shown(0, parameters)}
