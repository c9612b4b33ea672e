"""A project's alert rules."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import msgspec

from warrener import WarrenerError
from warrener.db import Document, Mongo
from warrener.tracking.admin.lists import ProjectList
from warrener.tracking.events import LONGEST_ENVIRONMENT
from warrener.tracking.projects import CHANNELS, Project
from warrener.tracking.storage import EVENTS_DATABASE, WAITING_ALERTS

RULES = ProjectList("notifications", "rule")
PERIODS = {"minute": 60, "hour": 3600, "day": 86400, "week": 604800}

_MIN_PERIOD = 60  # Hawk's API requires one on every channel, but it has no effect
_ADDRESS = re.compile(r"[^\s@<>,;]+@[^\s@<>,;]+")


class Rule(msgspec.Struct, rename="camel"):
    """An alert rule, without its secrets."""

    id: str
    enabled: bool
    threshold: int | None
    """None if the rule is about new errors."""
    period: float | None
    """Seconds."""
    including: list[str]
    excluding: list[str]
    channels: dict[str, str]
    """The endpoints by channel. A URL is cut after its host, since the rest is a secret."""
    environments: list[str] = []
    """Empty if the rule is about all of them."""


async def add_rule(
    db: Mongo,
    project: Project,
    channels: Mapping[str, str],
    *,
    threshold: int | None = None,
    period: str = "hour",
    including: Sequence[str] = (),
    excluding: Sequence[str] = (),
    environments: Sequence[str] = (),
) -> Rule:
    """Alert on new and regressed errors, or with `threshold` on one seen that often in a period."""
    if not channels:
        raise WarrenerError(f"say where alerts go, with any of --{', --'.join(CHANNELS)}")
    if "" in (*including, *excluding):
        raise WarrenerError("an empty word is in every title; leave it out")
    rule: Document = {
        "isEnabled": True,
        "whatToReceive": "ONLY_NEW",
        "including": list(including),
        "excluding": list(excluding),
        "channels": {name: _channel(name, endpoint) for name, endpoint in channels.items()},
    }
    environments = [environments] if isinstance(environments, str) else environments
    if not all(map(_is_environment, environments)):
        raise WarrenerError(
            f"an environment's name is 1 to {LONGEST_ENVIRONMENT} printable characters"
        )
    if environments:
        rule["environments"] = list(environments)
    if threshold is not None:
        if not 0 < threshold < 2**31 or period not in PERIODS:
            raise WarrenerError(f"a threshold is 1 or more, in a {' or a '.join(PERIODS)}")
        rule["whatToReceive"] = "SEEN_MORE"
        rule |= {"threshold": threshold, "thresholdPeriod": PERIODS[period] * 1000}
    return _to_rule(await RULES.add(db, project, rule))


def list_rules(project: Project) -> list[Rule]:
    return [_to_rule(rule) for rule in RULES.of(project)]


async def enable_rule(db: Mongo, project: Project, id: str, enabled: bool) -> Rule:
    rule = _to_rule(await RULES.change(db, project, id, {"isEnabled": enabled}))
    if not enabled:
        await _cancel_waiting_alerts(db, project, rule)
    return rule


async def remove_rule(db: Mongo, project: Project, id: str) -> Rule:
    rule = _to_rule(await RULES.remove(db, project, id))
    await _cancel_waiting_alerts(db, project, rule)
    return rule


async def stop_mail(db: Mongo, project: Project, id: str) -> None:
    """Switch off a rule's mail, or the whole rule if mail is its only channel."""
    channels = _to_rule(RULES.choose(project, id)).channels
    if list(channels) == ["email"]:
        await enable_rule(db, project, id, enabled=False)
    elif "email" in channels:
        await RULES.change(db, project, id, {"channels.email.isEnabled": False})


async def _cancel_waiting_alerts(db: Mongo, project: Project, rule: Rule) -> None:
    waiting = {"projectId": project.id, "ruleId": rule.id, "isSent": False}
    await db.database(EVENTS_DATABASE)[WAITING_ALERTS].delete_many(waiting)


def _is_environment(name: str) -> bool:
    return 0 < len(name) <= LONGEST_ENVIRONMENT and name.isprintable()


def _channel(name: str, endpoint: str) -> Document:
    if name not in CHANNELS:
        raise WarrenerError(f"the channels are {', '.join(CHANNELS)}")
    if name == "email" and not _ADDRESS.fullmatch(endpoint):
        raise WarrenerError("--email takes one address, such as team@example.com")
    if name != "email" and _origin(endpoint) is None:
        raise WarrenerError(f"--{name} takes a URL that starts with https:// or http://")
    return {"isEnabled": True, "endpoint": endpoint, "minPeriod": _MIN_PERIOD}


def _origin(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}" if valid else None


def _to_rule(rule: Document) -> Rule:
    counts = rule.get("whatToReceive") == "SEEN_MORE"
    return Rule(
        id=str(rule.get("_id")),
        enabled=bool(rule.get("isEnabled")),
        threshold=int(rule.get("threshold") or 0) if counts else None,
        period=(rule.get("thresholdPeriod") or 0) / 1000 if counts else None,
        including=[str(word) for word in rule.get("including") or ()],
        excluding=[str(word) for word in rule.get("excluding") or ()],
        channels={
            name: _redacted(name, channel.get("endpoint"))
            for name, channel in (rule.get("channels") or {}).items()
            if isinstance(channel, dict) and channel.get("isEnabled")
        },
        environments=[str(name) for name in rule.get("environments") or ()],
    )


def _redacted(name: str, endpoint: Any) -> str:
    return str(endpoint) if name == "email" else f"{_origin(str(endpoint)) or ''}/…"
