"""Managing projects, alert rules and errors from Python. Bad input raises `WarrenerError`.

Grouping patterns need the `tracker` extra, so they are imported from `admin.patterns`.
"""

from warrener.tracking.admin.browse import list_groups
from warrener.tracking.admin.deletion import delete_group, delete_project
from warrener.tracking.admin.erasure import delete_user
from warrener.tracking.admin.filters import Filter, count_by
from warrener.tracking.admin.groups import Group, choose_group, read_occurrence
from warrener.tracking.admin.marks import mark_group
from warrener.tracking.admin.projects import (
    choose_project,
    create_project,
    list_projects,
    set_grouping,
    set_rate,
    set_retention,
)
from warrener.tracking.admin.rules import Rule, add_rule, enable_rule, list_rules, remove_rule

__all__ = [
    "Filter",
    "Group",
    "Rule",
    "add_rule",
    "choose_group",
    "choose_project",
    "count_by",
    "create_project",
    "delete_group",
    "delete_project",
    "delete_user",
    "enable_rule",
    "list_groups",
    "list_projects",
    "list_rules",
    "mark_group",
    "read_occurrence",
    "remove_rule",
    "set_grouping",
    "set_rate",
    "set_retention",
]
