"""Testing workers, and code that submits tasks, with no broker."""

from warrener.testing.clients import BlockingRecordingClient, RecordingClient
from warrener.testing.records import Handled, Result, SandboxError, Sent
from warrener.testing.sandbox import BlockingSandbox, Sandbox
from warrener.testing.servers import EmbeddedServers
from warrener.testing.workflows import assert_runs_replay

__all__ = [
    "BlockingRecordingClient",
    "BlockingSandbox",
    "EmbeddedServers",
    "Handled",
    "RecordingClient",
    "Result",
    "Sandbox",
    "SandboxError",
    "Sent",
    "assert_runs_replay",
]
