"""Runs a `Workflow` as an SWF decider, in place of our engine."""

from hashlib import sha256
from typing import Any, NoReturn

from warrener.errors import SettingError, WarrenerError
from warrener.task import Task
from warrener.transports.aws.swf import Swf
from warrener.workflows.definition import BaseWorkflow
from warrener.workflows.replay.run import Run
from warrener.workflows.swf.decision_task import DecisionTask
from warrener.workflows.swf.history import ParsedHistory
from warrener.workflows.swf.markers import Json, attributes, transitions_in

_CLOSING_FAILED = [f"{verb}WorkflowExecutionFailed" for verb in ("Complete", "Fail", "Cancel")]


class Decider:
    def __init__(self, workflow: BaseWorkflow[Any], source: Swf) -> None:
        source.kind = "workflow"
        self._swf = source.namespace
        self._workflow = workflow
        self._functions = _functions(workflow.env.get("SWF_LAMBDA_STEPS", ""))

    async def handle(self, tasks: list[Task[Any]]) -> None:
        for task in tasks:
            try:
                task.value = await self._decide(task.message.properties)
            except Exception as error:
                task.fail(error)

    async def _decide(self, task: Json) -> Json:
        workflow, execution, history = self._workflow, task["workflowExecution"], task["events"]
        _check_last_decision(history)
        id = self._swf.ours(execution["workflowId"]) or execution["workflowId"]
        token = sha256(execution["runId"].encode()).hexdigest()[:20]
        run = Run(id, token, workflow._new_execution, _no_blobs)
        try:
            run.load(transitions_in(history))
            parsed = ParsedHistory(history, run.history.issued, workflow.run_time_limit)
            decision_task = DecisionTask(self._swf, self._functions, run, parsed)
            response = await decision_task.respond(history[-1]["eventId"])
        finally:
            run.close()
        for kind, type in decision_task.types:
            await self._swf.register(kind, type)
        for child in decision_task.children_to_terminate:
            await self._swf.terminate(child, "its parent was stopped")
        run.log_failure(workflow.logger)
        return response


def _check_last_decision(history: list[Json]) -> None:
    """Raise if SWF refused to close the run for lack of a permission.

    Each refusal makes a new decision task, so retrying at once would exhaust SWF's limit on events.
    An unanswered task comes back only after a lease.
    """
    for event in reversed(history):
        kind = event["eventType"]
        if kind in ("DecisionTaskCompleted", "DecisionTaskTimedOut"):
            return
        if kind in _CLOSING_FAILED and attributes(event)["cause"] == "OPERATION_NOT_PERMITTED":
            action = kind.removesuffix("Failed")
            raise SettingError(f"SWF would not close the run; allow swf:{action}")


def _functions(setting: str) -> dict[str, str]:
    pairs = [pair.split("=") for pair in setting.split(",") if pair.strip()]
    if not all(len(pair) == 2 and 0 < len(pair[1].strip()) <= 64 for pair in pairs):
        raise SettingError(
            "SWF_LAMBDA_STEPS is like orders/save=save-order,orders/mail=mail, "
            "with function names of up to 64 characters"
        )
    return {type.strip(): name.strip() for type, name in pairs}


async def _no_blobs(run: str, _key: str) -> NoReturn:
    raise WarrenerError(f"the history of {run!r} refers to a value that SWF cannot hold")
