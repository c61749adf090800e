"""From a DAG spec to Airflow's tasks, in a DAG or in a group of one."""

from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import DAG, Asset, BaseOperator, TaskGroup

from dpone.contracts.bindings import Bindings
from dpone.contracts.dag_spec import END_TASK, PIN_TASK, DagSpec, Task, pipeline_asset
from dpone.contracts.deployment import Store
from dpone_airflow_pack.operators import DponeLoadedOperator, DponeOperator, DponeReleaseOperator


def add_tasks(
    spec: DagSpec, dag: DAG, parent: TaskGroup, origin: Store | Path, bindings: Bindings
) -> None:
    """Adds tasks in order. Upstream tasks must come first, so a spec cannot make a cycle."""
    shared: dict[str, Any] = {"dag": dag}
    if spec.owner:
        shared["owner"] = spec.owner
    if spec.schedule.retries is not None:
        shared["retries"] = spec.schedule.retries

    # Even a lone task needs this one, since each try of a task starts without its own XComs.
    pin = None
    if isinstance(origin, Store):
        pin = DponeReleaseOperator(task_id=PIN_TASK, task_group=parent, store=origin, **shared)

    # A trigger rule in default_args is for how the pipeline starts. Inside, it would hide failures.
    inner: dict[str, Any] = shared | {"trigger_rule": "all_success"}
    leaves = spec.leaves
    loaded = Asset(bindings.asset(pipeline_asset(spec.dag_id)))
    groups: dict[str | None, TaskGroup] = {None: parent}
    operators: dict[str, BaseOperator] = {}
    for task in spec.tasks:
        if task.group not in groups:
            groups[task.group] = TaskGroup(task.group, dag=dag, parent_group=parent)
        outlets = [Asset(bindings.asset(task.outlet))] if task.outlet else []
        named = "__".join(filter(None, (task.step, task.hook)))
        operator = DponeOperator(
            task_id=task.id.removeprefix(f"{task.group}.") if task.group else task.id,
            task_display_name=None if named.isascii() else named,
            task_group=groups[task.group],
            outlets=[*outlets, loaded] if leaves == [task.id] else outlets,
            # A backfill in Airflow 3 has ten runs at once, whatever the DAG's own limit is.
            max_active_tis_per_dag=1,
            origin=origin,
            spec=spec,
            work=task,
            pin=pin.task_id if pin else None,
            prefix=f"{parent.group_id}." if parent.group_id else "",
            **(inner if pin or task.upstream else shared),
            **_pool(spec, task, bindings),
        )
        if task.upstream:
            operator.set_upstream([operators[name] for name in task.upstream])
        elif pin:
            operator.set_upstream(pin)
        operators[task.id] = operator

    # Waiting on each table's asset instead would pair one run's table with another's after a
    # failure, and stay out of step from then on.
    if len(leaves) > 1:
        end = DponeLoadedOperator(task_id=END_TASK, task_group=parent, outlets=[loaded], **inner)
        end.set_upstream([operators[name] for name in leaves])


def _pool(spec: DagSpec, task: Task, bindings: Bindings) -> dict[str, Any]:
    listed = (bindings.connections.get(name) for name in task.connections)
    pool = spec.schedule.pool or next((each.pool for each in listed if each and each.pool), None)
    return {"pool": pool} if pool else {}
