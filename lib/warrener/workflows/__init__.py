"""Durable workflows and task graphs, on ordinary workers."""

from warrener.workflows.client import WorkflowClient
from warrener.workflows.errors import GraphError, RunError, StepFailedError, UnknownRunError
from warrener.workflows.graph import Graph, Graphs, GraphTask
from warrener.workflows.info import RunInfo, StepInfo
from warrener.workflows.workflow import Workflow

__all__ = [
    "Graph",
    "GraphError",
    "GraphTask",
    "Graphs",
    "RunError",
    "RunInfo",
    "StepFailedError",
    "StepInfo",
    "UnknownRunError",
    "Workflow",
    "WorkflowClient",
]
