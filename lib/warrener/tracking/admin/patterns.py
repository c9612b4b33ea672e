"""A project's grouping patterns."""

from warrener import WarrenerError
from warrener.db import Document, Mongo
from warrener.tracking.admin.lists import ProjectList
from warrener.tracking.patterns import Pattern
from warrener.tracking.projects import Project

PATTERNS = ProjectList("eventGroupingPatterns", "pattern")

_UNRELATED_TITLES = ("", "x", "0", "Error: a b")


async def add_pattern(db: Mongo, project: Project, source: str) -> Document:
    pattern = Pattern(source)
    if all(map(pattern.matches, _UNRELATED_TITLES)):
        raise WarrenerError("the pattern matches any title, so all errors would become one")
    if source in project.patterns:
        raise WarrenerError("the project has this pattern already")
    return await PATTERNS.add(db, project, {"pattern": source})
