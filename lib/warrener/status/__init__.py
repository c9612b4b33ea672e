"""Reading a fleet's status and pausing its workers, for the command line and the dashboard."""

from warrener.status.model import FleetStatus, WorkerStatus
from warrener.status.pausing import pause, resume
from warrener.status.reader import StatusReader

__all__ = ["FleetStatus", "StatusReader", "WorkerStatus", "pause", "resume"]
