"""Runs workflows on our own queues, with their journals in MongoDB."""
