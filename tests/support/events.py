"""Events to send, and comparing what was stored with what was sent."""

import json
from collections import Counter, defaultdict

from warrener.tracking.cleanup import from_stored
from warrener.tracking.delta import patch
from warrener.tracking.storage import day_of

PROJECT = "5e4ff518628a6c714515f4da"
SECRET = "hell"
MIDNIGHT = 1_767_225_600


def event(title="ValueError: boom", user=None, timestamp=MIDNIGHT, project=PROJECT, **payload):
    if user is not None:
        payload["user"] = {"id": user}
    return {
        "projectId": project,
        "catcherType": "errors/python",
        "payload": {"title": title, **payload},
        "timestamp": timestamp,
    }


def in_letters(number):
    """For titles that must differ: a number in a title is a value, which grouping ignores."""
    return str(number).translate(str.maketrans("0123456789", "ghijklmnop"))


def expected_totals(events):
    """`{(title, day): (occurrences, users)}`, where the day None stands for the whole group."""
    counts, users = Counter(), defaultdict(set)
    for each in events:
        payload = each["payload"]
        for day in (None, day_of(each["timestamp"])):
            counts[payload["title"], day] += 1
            users[payload["title"], day].update(
                [payload["user"]["id"]] if "user" in payload else []
            )
    return {key: (count, len(users[key])) for key, count in counts.items()}


class Stored:
    """All that a project has in a PyMongo database, as of now."""

    def __init__(self, database, project=PROJECT):
        self.groups = list(database[f"events:{project}"].find())
        self.repetitions = list(database[f"repetitions:{project}"].find().sort("_id"))
        self.daily = list(database[f"dailyEvents:{project}"].find())
        self.users = list(database.affectedUsers.find({"projectId": project}))

    def totals(self):
        """The counters, in the form of `expected_totals`."""
        titles = {group["groupHash"]: group["payload"]["title"] for group in self.groups}
        totals = {
            (group["payload"]["title"], None): (group["totalCount"], group["usersAffected"])
            for group in self.groups
        }
        for row in self.daily:
            key = titles.get(row["groupHash"]), row["groupingTimestamp"]
            totals[key] = (row["count"], row["affectedUsers"])
        assert len(totals) == len(self.groups) + len(self.daily), "a document is there twice"
        return totals

    def payloads(self):
        """Every occurrence, with its delta applied. An orphan raises KeyError."""
        firsts = {group["groupHash"]: from_stored(group["payload"]) for group in self.groups}
        return [
            *firsts.values(),
            *(
                patch(firsts[each["groupHash"]], json.loads(each["delta"] or "null"))
                for each in self.repetitions
            ),
        ]

    def assert_holds(self, events):
        assert self.totals() == expected_totals(events)
        assert _in_order(self.payloads()) == _in_order(each["payload"] for each in events)


def _in_order(payloads):
    return sorted(json.dumps(payload, sort_keys=True) for payload in payloads)
