"""Graphs of tasks. A graph is the input of the built-in workflow `Graphs`."""

import asyncio
from collections import Counter, deque
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from textwrap import shorten
from typing import Any, Self

import msgspec

from warrener.errors import InvalidTaskError
from warrener.protocol import payloads
from warrener.protocol.message import check_id
from warrener.retry import RetryPolicy
from warrener.workflows.definition import check_limit, type_of
from warrener.workflows.errors import GraphError
from warrener.workflows.workflow import Workflow


class GraphTask(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    id: str
    type: str
    config: Any = None
    dependencies: dict[str, str | list[str]] = {}
    """Maps the name of each input to one task's id, or to a list of ids."""
    time_limit: float | None = None
    retry: RetryPolicy | None = None

    def needs(self) -> list[str]:
        groups = ([each] if isinstance(each, str) else each for each in self.dependencies.values())
        return list(dict.fromkeys(id for group in groups for id in group))


class Graph(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    tasks: list[GraphTask]
    config: Any = None
    max_parallel: int | None = None
    """The most tasks under way at once."""

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        try:
            graph: Self = payloads.Decoder[Self](cls)(Path(path).read_bytes())
        except (OSError, InvalidTaskError) as error:
            raise GraphError(f"cannot read a graph from {path}: {error}") from None
        graph.check()
        return graph

    def check(self) -> TopologicalSorter[str]:
        """Raise `GraphError` unless the graph can run, and return a sorter of its tasks."""
        if self.max_parallel is not None and self.max_parallel < 1:
            raise GraphError(f"max_parallel is 1 or more, not {self.max_parallel}")
        counts = Counter(task.id for task in self.tasks)
        for task in self.tasks:
            try:
                check_id(task.id), type_of(task.type), check_limit(task.time_limit)
            except InvalidTaskError as error:
                raise GraphError(f"the task {task.id!r:.80} is wrong: {error}") from None
            if counts[task.id] > 1:
                raise GraphError(f"duplicate id: {counts[task.id]} tasks are called {task.id!r}")
            if unknown := [id for id in task.needs() if id not in counts]:
                raise GraphError(f"the task {task.id!r} has an unknown dependency: {unknown[0]!r}")
        order = TopologicalSorter({task.id: task.needs() for task in self.tasks})
        try:
            order.prepare()
        except CycleError as error:
            cycle = shorten(" -> ".join(error.args[1]), 400, placeholder=" ...")
            raise GraphError(f"the graph has a cycle: {cycle}") from None
        return order


class Graphs(Workflow[Graph]):
    """Runs any graph. Its result is each task's result, by id."""

    type = "workflows/graph"

    async def run(self, graph: Graph, /) -> dict[str, Any]:
        order, tasks = graph.check(), {task.id: task for task in graph.tasks}
        results: dict[str, Any] = {}
        ready: deque[str] = deque()
        under_way: dict[asyncio.Future[Any], str] = {}
        finished: asyncio.Queue[asyncio.Future[Any]] = asyncio.Queue()
        while order.is_active():
            ready.extend(order.get_ready())
            while ready and len(under_way) < (graph.max_parallel or len(tasks)):
                task = tasks[ready.popleft()]
                step = self._start_task(task, graph, results)
                step.add_done_callback(finished.put_nowait)
                under_way[step] = task.id
            step = await finished.get()
            results[id := under_way.pop(step)] = step.result()
            order.done(id)
        return {id: results[id] for id in tasks}

    def _start_task(
        self, task: GraphTask, graph: Graph, results: dict[str, Any]
    ) -> asyncio.Future[Any]:
        inputs = {
            name: results[source] if isinstance(source, str) else [results[id] for id in source]
            for name, source in task.dependencies.items()
        }
        return self.task(
            task.type,
            {"id": task.id, "config": task.config, "inputs": inputs, "graph_config": graph.config},
            time_limit=task.time_limit,
            retry=task.retry,
            name=task.id,
            needs=task.needs(),
        )
