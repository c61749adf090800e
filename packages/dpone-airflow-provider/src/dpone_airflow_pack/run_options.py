"""What a DAG run asks of one task, as arguments for the runtime."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dpone.contracts.dag_spec import DagSpec, Task
from dpone.contracts.errors import DponeError, Exit, failure

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Context

FULL_REFRESH = "full_refresh"
DROP_ARCHIVED = "drop_archived"


def run_arguments(context: Context, spec: DagSpec, work: Task, prefix: str) -> list[str]:
    """Values follow `=`, so that one starting with a dash stays a value."""
    run = context["dag_run"]
    arguments = [f"--step={work.step}", f"--run-id={run.run_id}"]
    if spec.verifies:
        # With no interval, since this DAG's own would leave the older rows unverified.
        return [*arguments, "--verify", *["--allow-extra"] * spec.verifies.allow_extra]
    arguments += _interval(run)
    # Checked for hooks too, so that a mistyped name fails before anything has run.
    refresh = _refreshed((run.conf or {}).get(FULL_REFRESH), spec, prefix)
    drops = _drops_archived(run.conf or {}, prefix)
    if work.hook:
        return [*arguments, f"--hook={work.hook}"]
    if work.step in refresh:
        arguments += ["--full-refresh", *["--drop-archived"] * drops]
    hooks = [task.hook for task in spec.tasks if task.hook and task.step == work.step]
    return [*arguments, *(f"--skip-hook={hook}" for hook in hooks)]


def _interval(run: Any) -> list[str]:
    start, end = run.data_interval_start, run.data_interval_end
    # Airflow 2 gives an asset run the span of the runs behind it, which is no period of this DAG.
    by_asset = run.run_type in ("asset_triggered", "dataset_triggered")
    if by_asset or not (start and end and start < end):
        return []
    return [f"--interval-start={start.isoformat()}", f"--interval-end={end.isoformat()}"]


def _refreshed(asked: object, spec: DagSpec, prefix: str) -> list[str]:
    """In a user's DAG a process is named `group.process`; other values are for other tasks."""
    if prefix:
        listed = asked if isinstance(asked, list) else []
        asked = [name[len(prefix) :] for name in map(str, listed) if name.startswith(prefix)]
    steps = [task.step for task in spec.tasks if not task.hook]
    if not asked:
        return []
    if isinstance(asked, list) and all(name in steps for name in asked):
        return asked
    raise _invalid(
        f"The run's `{FULL_REFRESH}` is not a list of processes of {spec.dag_id}.",
        f"Trigger it again with some of: {', '.join(prefix + step for step in steps)}.",
    )


def _drops_archived(conf: dict[str, Any], prefix: str) -> bool:
    """In a user's DAG, any value but true may be meant for another task."""
    asked = conf.get(DROP_ARCHIVED)
    if asked and not prefix and not (asked is True and conf.get(FULL_REFRESH)):
        raise _invalid(
            f"`{DROP_ARCHIVED}` is true or false, for the processes in `{FULL_REFRESH}`.",
            f'Trigger it again like this: {{"{FULL_REFRESH}": ["NAME"], "{DROP_ARCHIVED}": true}}',
        )
    return asked is True


def _invalid(message: str, fix: str) -> DponeError:
    code = "DPONE_FULL_REFRESH_INVALID"
    return failure(code, message, fix, stage="airflow", exit_code=Exit.USAGE)
