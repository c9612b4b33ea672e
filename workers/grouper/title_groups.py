"""Carrying on the groups that were made by title: by Hawk, by 0.1.0, or by a project's choice."""

from cachetools import LRUCache

from warrener.db import Document
from warrener.tracking.cleanup import Payload, clean
from warrener.tracking.grouping.title_groups import is_same_bug

from .occurrence import Occurrence

_BY_TITLE = (None, "title", "pattern")


class TitleGroups:
    """Remembers its verdicts, since each occurrence of a bug asks the same question."""

    def __init__(self) -> None:
        self._verdicts = LRUCache[tuple[object, str], bool](maxsize=50_000)

    def takes(self, group: Document, first: Payload, occurrence: Occurrence) -> bool:
        """Whether an occurrence joins the group that Hawk's rule would have given it."""
        if group.get("groupedBy") not in _BY_TITLE:
            return False
        question = group["_id"], occurrence.own_hash
        if (verdict := self._verdicts.get(question)) is None:
            masked = clean({**first, "title": first.get("title") or ""})
            verdict = is_same_bug(occurrence.payload, masked, "taskKey" not in group)
            self._verdicts[question] = verdict
        return verdict
