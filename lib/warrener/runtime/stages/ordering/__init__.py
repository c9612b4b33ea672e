"""Runs the tasks of one key in the order they were queued."""
