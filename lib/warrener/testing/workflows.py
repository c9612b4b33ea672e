"""Testing that a change to a workflow is safe for the runs that are in flight."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from warrener.workflows.definition import BaseWorkflow


async def assert_runs_replay(
    *workflows: type[BaseWorkflow[Any]], env: Mapping[str, str] | None = None
) -> int:
    """Fail if this code would pause a stored open run. Returns how many runs were replayed.

    It changes nothing. `env` says where the journal is, and defaults to the workflows' settings.
    """
    from warrener.workflows.check import check_runs  # Workflows need MongoDB's driver.

    __tracebackhide__ = True
    report = await check_runs(*(workflow(env) for workflow in workflows))
    if report.mismatches:
        lines = (f"\n{run.id} ({run.type}): {run.reason}" for run in report.mismatches)
        raise AssertionError(f"this code would pause runs:{''.join(lines)}")
    return report.checked
