"""Assigning occurrences to groups by a project's grouping patterns."""

import asyncio
import time

from cachetools import LRUCache
from structlog.typing import FilteringBoundLogger

from warrener.db import Collection
from warrener.tracking.patterns import Pattern, PatternError
from warrener.tracking.projects import Project
from warrener.tracking.writing.queries import find_present

from .occurrence import Occurrence

# Each title adds to a pattern's budget of CPU time. One that overspends is suspended.
BUDGET_PER_TITLE = 0.0005  # seconds
MAX_BUDGET = 0.5
SUSPENSION = 600
_SCAN_CHUNK = 1000


class BudgetedPattern:
    """A pattern and its group. An invalid or suspended pattern matches nothing."""

    def __init__(self, source: str, logger: FilteringBoundLogger) -> None:
        self.group_hash: str | None = None
        self._logger = logger
        self._budget = MAX_BUDGET
        self._suspended_until = 0.0
        self._pattern: Pattern | None = None
        try:
            self._pattern = Pattern(source)
        except PatternError as error:
            logger.warning("a grouping pattern is ignored", reason=str(error))

    def matches(self, title: str) -> bool:
        if self._pattern is None or time.monotonic() < self._suspended_until:
            return False
        started = time.thread_time()
        try:
            return self._pattern.matches(title)
        except PatternError:
            return False
        finally:
            self._spend(time.thread_time() - started)

    async def find_group(self, events: Collection) -> None:
        """Match the titles here, because MongoDB would run the pattern without our time limit."""
        cursor = events.find({}, {"groupHash": 1, "payload.title": 1}, batch_size=_SCAN_CHUNK)
        try:
            async for group in cursor:
                title = (group.get("payload") or {}).get("title")
                if isinstance(title, str) and self.matches(title):
                    self.group_hash = group["groupHash"]
                    return
        finally:
            await cursor.close()

    def _spend(self, seconds: float) -> None:
        self._budget = min(self._budget + BUDGET_PER_TITLE, MAX_BUDGET) - seconds
        if self._budget < 0:
            self._budget, self._suspended_until = MAX_BUDGET, time.monotonic() + SUSPENSION
            self._logger.warning(
                "a grouping pattern is too slow, and is set aside", seconds=SUSPENSION
            )


class PatternGrouper:
    def __init__(self, logger: FilteringBoundLogger) -> None:
        self._cache = LRUCache[tuple[str, str], BudgetedPattern](maxsize=10_000)
        self._logger = logger

    async def assign(self, project: Project, events: Collection, batch: list[Occurrence]) -> None:
        """Reassign the occurrences that match a pattern, as if they had come one by one."""
        if not project.patterns:
            return
        titles = {title for each in batch for title in (each.title, each.hawk_title)}
        chosen = await self._choose(project, titles)
        patterns = set(chosen.values())
        await _refresh_groups(patterns, events)
        targets = {pattern: pattern.group_hash for pattern in patterns}
        titled: dict[str, str] = {}  # the titles of the groups that this batch may make by title
        for occurrence in batch:
            if pattern := chosen.get(occurrence.title):
                earlier = (hash for hash, title in titled.items() if pattern.matches(title))
                target = targets[pattern] = targets[pattern] or next(earlier, occurrence.title_hash)
                occurrence.assign(target, "pattern")
            elif (pattern := chosen.get(occurrence.hawk_title)) and (former := targets[pattern]):
                if project.groups_by_title:
                    occurrence.assign(former, "pattern")
                else:
                    occurrence.former_hash = former
            if occurrence.group_hash == occurrence.title_hash:
                titled[occurrence.title_hash] = occurrence.title

    async def _choose(self, project: Project, titles: set[str]) -> dict[str, BudgetedPattern]:
        """For each title, the last pattern that matches it."""
        chosen: dict[str, BudgetedPattern] = {}
        for source in reversed(project.patterns):
            pattern = self._compiled(project, source)
            chosen |= {title: pattern for title in titles - chosen.keys() if pattern.matches(title)}
            await asyncio.sleep(0)  # heartbeats go on between slow patterns
        return chosen

    def _compiled(self, project: Project, source: str) -> BudgetedPattern:
        if (project.id, source) not in self._cache:
            logger = self._logger.bind(project=project.id, pattern=source[:200])
            self._cache[project.id, source] = BudgetedPattern(source, logger)
        return self._cache[project.id, source]


async def _refresh_groups(patterns: set[BudgetedPattern], events: Collection) -> None:
    """Look for a group for each pattern that has none, or whose group has been deleted."""
    cached = {pattern.group_hash for pattern in patterns if pattern.group_hash}
    present = await find_present(events, "groupHash", cached)
    for pattern in patterns:
        if pattern.group_hash not in present:
            pattern.group_hash = None
            await pattern.find_group(events)
