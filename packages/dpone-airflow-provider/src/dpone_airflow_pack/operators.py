"""The operators. None has a template field, so no SQL is rendered and no DAG version churns."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import AirflowSkipException, BaseOperator

from dpone.contracts.dag_spec import DagSpec, Task
from dpone.contracts.deployment import Store
from dpone.contracts.errors import failure
from dpone_airflow_pack.artifacts import Deployed, Workload, read_pack
from dpone_airflow_pack.failures import airflow_errors
from dpone_airflow_pack.job import Job, prepare_job
from dpone_airflow_pack.launchers.launch import Launch, launch_for
from dpone_airflow_pack.lineage import lineage
from dpone_airflow_pack.run_options import run_arguments
from dpone_airflow_pack.transcript import Transcript

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Context


class DponeReleaseOperator(BaseOperator):
    """Pins the deployment that the rest of the run uses, even if another is deployed."""

    ui_color = "#f0ede4"

    def __init__(self, *, store: Store, **arguments: Any) -> None:
        arguments["do_xcom_push"] = True  # Whatever default_args say.
        super().__init__(**arguments)
        self.store = store

    def execute(self, context: Context) -> str:
        # Once cleared, it asks no other group: a cleared task keeps its XCom until it runs again.
        for other in context["dag"].tasks if context["ti"].try_number <= 1 else ():
            peer = isinstance(other, DponeReleaseOperator) and other.store == self.store
            if peer and (pinned := context["ti"].xcom_pull(task_ids=other.task_id)):
                return str(pinned)
        with airflow_errors():
            return self.store.current().deployment


class DponeLoadedOperator(BaseOperator):
    """Runs after every process has succeeded, and updates the pipeline's asset."""

    ui_color = "#f0ede4"

    def execute(self, context: Context) -> None:
        self.log.info("Every process has loaded.")


class DponeOperator(BaseOperator):
    """Launches the runtime to load or verify a process, or run a hook. Returns its summary."""

    ui_color = "#fcf3b5"

    def __init__(
        self,
        *,
        origin: Store | Path,
        spec: DagSpec,
        work: Task,
        pin: str | None,
        prefix: str,
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        # One attribute, because an operator does bookkeeping on every assignment.
        self._place = (origin, spec, work, pin, prefix)

    _job: Job | None = None
    _launch: Launch | None = None
    _killed = False

    def execute(self, context: Context) -> dict[str, Any]:
        _, spec, work, pin, prefix = self._place
        with airflow_errors():
            workload = self._workload(context)
            if not workload or not _has(workload, work):
                # To succeed would tell downstream DAGs that its table is loaded.
                raise failure(
                    "DPONE_TASK_NOT_IN_RELEASE",
                    f"The deployment that this run began with has no task {work.id}.",
                    f"Clear {pin} with its downstream tasks, to run the current deployment.",
                    stage="airflow",
                )
            arguments = run_arguments(context, spec, work, prefix)
            self._job = prepare_job(workload, work.step, arguments)
            transcript = Transcript(self._job.secrets)
            self._launch = launch_for(self._job, transcript, self.log)
            try:
                # Airflow 3 only calls on_kill, which may come before there is anything to stop.
                status = None if self._killed else self._launch.run(context)
            finally:
                self._launch = None  # It holds passwords, and listeners look at the operator.
            summary = transcript.summary(status)
            if summary["status"] == "skipped":
                raise AirflowSkipException("The pipeline's on_failure chose to skip this process.")
            return summary | {"release": workload.release}

    def on_kill(self) -> None:
        self._killed = True
        if self._launch:
            self._launch.stop()

    def get_openlineage_facets_on_complete(self, task_instance: object) -> Any:
        _, spec, work, _, _ = self._place
        return lineage(None if work.hook or spec.verifies else self._job)

    def _workload(self, context: Context) -> Workload | None:
        origin, spec, _, pin, _ = self._place
        if isinstance(origin, Path):
            return read_pack(origin)
        pinned = context["ti"].xcom_pull(task_ids=pin) if pin else None
        current = origin.current().deployment
        if pinned and pinned != current:
            self.log.warning("This run keeps an earlier deployment. Clear %s for the current.", pin)
        return Deployed.read(origin, pinned or current).workload(spec.dag_id)


def _has(workload: Workload, work: Task) -> bool:
    for step in workload.pack.plan.steps:
        if step.name == work.step:
            return work.hook in (None, *(hook.id for hook in (*step.pre_hooks, *step.post_hooks)))
    return False
