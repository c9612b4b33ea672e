"""Deciding which events are the same bug. docs/grouping.md gives the rule."""
