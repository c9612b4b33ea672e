"""Workflows on Amazon SWF, which takes the place of both the journal and the broker."""

from warrener.workflows.swf.client import SwfClient

__all__ = ["SwfClient"]
