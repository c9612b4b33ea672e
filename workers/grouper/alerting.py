"""Deciding whether a plan's occurrences end a group's mark, and where the group is new.

The decisions are stored in the plan, so a grouper that finishes another's plan reports the same.
"""

import re
from collections import Counter

from warrener.db import Document
from warrener.tracking.cleanup import Payload
from warrener.tracking.events import LONGEST_ENVIRONMENT
from warrener.tracking.labels import environment_of, label
from warrener.tracking.marks import Terms, mark_of, number, status_of, terms_of
from warrener.tracking.projects import Project
from warrener.tracking.storage import ProjectCollections
from warrener.tracking.writing.plan import EndedMark, GroupPlan

from .occurrence import Occurrence

MAX_ENVIRONMENTS = 20  # that a group remembers, besides those that a rule names

_VERSION = re.compile(r"(?:(?P<package>.+)@)?v?(?P<numbers>\d{1,9}(?:\.\d{1,9}){1,3})")


class Alerting:
    def __init__(self, project: Project, collections: ProjectCollections) -> None:
        self._collections = collections
        self._has_rules = bool(project.enabled_rules)
        named = (rule.get("environments") for rule in project.items_of("notifications"))
        self._named = [name for names in named if isinstance(names, list) for name in names]

    async def decide(
        self, plan: GroupPlan, stored: Document, first: Payload, added: list[Occurrence]
    ) -> None:
        """Complete a group's plan. `stored` and `first` are empty for a new group."""
        plan.notify, plan.environments = self._has_rules, self._count_environments(added)
        mark = mark_of(stored)
        returned = await self._past_mark(stored, added) if mark else []
        if mark is None or not returned:
            plan.notify &= mark is None
            return await self._find_new_environments(plan, stored, first)

        terms_id = (stored.get("markTerms") or {}).get("id")
        plan.ended_mark = EndedMark(mark, terms_id)
        plan.environments = self._count_environments(returned)
        plan.known_environments = list(plan.environments)
        if not await self._had_regressed(stored):
            plan.comeback, plan.new_in = plan.ended_mark.comeback, list(plan.environments)

    async def _past_mark(self, stored: Document, added: list[Occurrence]) -> list[Occurrence]:
        """The occurrences that the group's mark does not cover."""
        terms = terms_of(stored)
        if mark_of(stored) == "ignored":
            counts = enumerate(added, int(number(stored.get("totalCount"))) + 1)
            return [each for count, each in counts if terms and terms.has_lapsed(count)]
        since = terms.since if terms else int(number(stored["marks"]["resolved"]))
        later = [each for each in added if each.timestamp >= since]
        if terms is None or terms.releases is None:
            return later
        releases = {each.payload.get("release") for each in later}
        new = [each for each in releases if each and await self._is_later_release(each, terms)]
        return [each for each in later if each.payload.get("release") in new]

    async def _is_later_release(self, release: str, terms: Terms) -> bool:
        """A release is later if the project had not seen it, unless its version says otherwise."""
        if any(_is_at_most(release, known) for known in terms.releases or ()):
            return False
        earlier = {"labels": label("release", release), "timestamp": {"$lt": terms.since}}
        return not (
            await self._collections.events.find_one(earlier, ["_id"])
            or await self._collections.repetitions.find_one(earlier, ["_id"])
        )

    async def _had_regressed(self, stored: Document) -> bool:
        """Whether it recurred under a grouper that left the mark on. That is not news now."""
        if terms_of(stored) is not None:
            return False
        latest = await self._collections.daily.find_one(
            {"groupHash": stored["groupHash"]}, sort=[("lastRepetitionTime", -1)]
        )
        return status_of(stored, number((latest or {}).get("lastRepetitionTime"))) == "regressed"

    async def _find_new_environments(
        self, plan: GroupPlan, stored: Document, first: Payload
    ) -> None:
        known = stored.get("environments")
        if known is None:  # The field is written only once the first payload does not say it all.
            known = [name] if (name := _environment(first)) else []
        has_room = len(known) < MAX_ENVIRONMENTS
        unknown = [
            name
            for name in plan.environments
            if name not in known and (has_room or name in self._named)
        ]
        if unknown:
            plan.known_environments = known + unknown
            plan.new_in = [name for name in unknown if not await self._was_seen_in(name, stored)]

    async def _was_seen_in(self, environment: str, stored: Document) -> bool:
        """Only labels record the environments of a group that an earlier release stored."""
        if not stored or "groupedBy" in stored or stored.get("comeback"):
            return False
        there = {"labels": label("environment", environment), "groupHash": stored["groupHash"]}
        return await self._collections.repetitions.find_one(there, ["_id"]) is not None

    def _count_environments(self, occurrences: list[Occurrence]) -> dict[str, int]:
        counts = Counter(filter(None, (_environment(each.payload) for each in occurrences)))
        return {
            name: count
            for place, (name, count) in enumerate(counts.items())
            if place < MAX_ENVIRONMENTS or name in self._named
        }


def _environment(payload: Payload) -> str:
    return (environment_of(payload) or "")[:LONGEST_ENVIRONMENT]


def _is_at_most(release: str, known: str) -> bool:
    """Whether two releases are the same, or the first has a lower version of the same package."""
    one, other = _VERSION.fullmatch(release), _VERSION.fullmatch(known)
    if not (one and other and one["package"] == other["package"]):
        return release == known
    return [*map(int, one["numbers"].split("."))] <= [*map(int, other["numbers"].split("."))]
