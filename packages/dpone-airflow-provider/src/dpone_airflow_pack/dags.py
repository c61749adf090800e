"""A DAG for each deployed pipeline, built from static JSON and nothing else."""

import gc
import logging
import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any

import pendulum
from airflow.providers.common.compat.sdk import DAG, Asset, Param, get_parsing_context
from airflow.providers.common.compat.version_compat import AIRFLOW_V_3_0_PLUS
from croniter import croniter  # type: ignore[import-untyped]

from dpone.contracts.bindings import Bindings
from dpone.contracts.dag_spec import DagSpec, pipeline_asset
from dpone.contracts.errors import DponeError, Problem, failure
from dpone.contracts.release import dag_file
from dpone_airflow_pack.artifacts import Deployed, PathText, calling_folder, find_store
from dpone_airflow_pack.failures import airflow_errors
from dpone_airflow_pack.run_options import DROP_ARCHIVED, FULL_REFRESH
from dpone_airflow_pack.tasks import add_tasks

try:
    from airflow.sdk import CronDataIntervalTimetable
except ImportError:
    from airflow.timetables.interval import CronDataIntervalTimetable  # type: ignore[assignment]

log = logging.getLogger(__name__)

_MAX_SHOWN = 20
# Airflow 2 schedules nothing without a start date, and backfills nothing before it.
_LONG_AGO = pendulum.datetime(1971, 1, 1)


def load_dpone_dags(
    dags_dir: PathText | None = None,
    *,
    default_args: Mapping[str, Any] | None = None,
    **dag_arguments: Any,
) -> dict[str, DAG]:
    """Register every deployed pipeline's DAG, and return them by ID.

    `dags_dir` is the folder given to `dpone airflow deploy`; by default, the calling file's.
    Other keywords, such as `on_failure_callback`, go to each `DAG`. A pipeline whose spec is
    broken is left out, and `raise_dpone_errors` says why.
    """
    with airflow_errors():
        deployed = Deployed.read(find_store(dags_dir, calling_folder()))
        dags, problems = _build(deployed, default_args or {}, dag_arguments)
        if problems and not dags:
            # No DAG is lost by raising, and only this file can show a mistake in the keywords.
            raise DponeError(*problems[:_MAX_SHOWN])
    for problem in problems:
        log.error("%s", problem.message)
    for dag in dags:
        # Leaving this block registers a DAG, even after an error, so it is entered only now.
        with dag:
            pass
    return {dag.dag_id: dag for dag in dags}


def raise_dpone_errors(dags_dir: PathText | None = None) -> None:
    """Raise why pipelines have no DAG. It needs a file of its own: an error stops a whole file."""
    with airflow_errors():
        _, problems = _build(Deployed.read(find_store(dags_dir, calling_folder())), {}, {})
        if problems:
            raise DponeError(*problems[:_MAX_SHOWN])


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pauses the garbage collector: building DAGs makes many objects and frees none."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_collector_paused()
def _build(
    deployed: Deployed, default_args: Mapping[str, Any], given: Mapping[str, Any]
) -> tuple[list[DAG], list[Problem]]:
    dags: list[DAG] = []
    problems: list[Problem] = []
    for name, digest in _wanted(deployed).items():
        try:
            dags.append(_dag(deployed, deployed.spec(name, digest), default_args, given))
        except DponeError as error:
            problems += error.problems
        except Exception as error:
            problems += failure(
                "DPONE_DAG_INVALID",
                f"Airflow refuses the DAG {name}: {type(error).__name__}: {error}",
                "Correct the pipeline and deploy it again, or correct the DAG file's arguments.",
                stage="airflow",
            ).problems
    return dags, problems


def _wanted(deployed: Deployed) -> dict[str, str | None]:
    """The DAGs to build. A worker needs one, and verifies its pack instead of the index."""
    only = get_parsing_context().dag_id
    if only and (deployed.folder / dag_file(only)).is_file():
        return {only: None}
    pipelines = deployed.index.pipelines
    return {name: entry.dag_sha256 for name, entry in pipelines.items() if entry.airflow}


def _dag(
    deployed: Deployed, spec: DagSpec, default_args: Mapping[str, Any], given: Mapping[str, Any]
) -> DAG:
    schedule = spec.schedule
    # Two runs at once would only wait for each other's lock on the target.
    arguments = {
        "max_active_runs": 1,
        **given,
        "tags": sorted({*spec.tags, *given.get("tags", ())}),
    }
    if schedule.start_date:
        arguments["start_date"] = pendulum.parse(schedule.start_date, tz=schedule.timezone)
    elif not (AIRFLOW_V_3_0_PLUS or schedule.catchup or "start_date" in default_args):
        arguments.setdefault("start_date", _LONG_AGO)
    dag = DAG(
        spec.dag_id,
        schedule=_schedule(spec, deployed.deployment.bindings),
        catchup=schedule.catchup,
        description=spec.description,
        default_args=dict(default_args),
        **arguments,
    )
    add_tasks(spec, dag, dag.task_group, deployed.store, deployed.deployment.bindings)
    if spec.verifies:
        return dag
    # Added last, or every task would take a deep copy of it.
    dag.params[FULL_REFRESH] = Param(
        [],
        type=["array", "null"],
        title="Full refresh",
        description="Processes that read their whole source again, and replace their target.",
        examples=[task.step for task in spec.tasks if not task.hook],
    )
    dag.params[DROP_ARCHIVED] = Param(
        False,
        type="boolean",
        title="Drop archived",
        description="Let those refreshes give up the rows of archived files, and purged rows.",
    )
    return dag


def _schedule(spec: DagSpec, bindings: Bindings) -> Any:
    if cron := spec.schedule.cron:
        # In Airflow 3 the bare text would give each run an interval of no width.
        return CronDataIntervalTimetable(
            _checked_cron(cron), pendulum.timezone(spec.schedule.timezone)
        )
    assets = [Asset(bindings.asset(pipeline_asset(name))) for name in spec.after]
    return reduce(operator.or_, assets) if spec.after_any else assets or None


@cache
def _checked_cron(cron: str) -> str:
    """Checks a cron expression. Airflow accepts a bad one, and later fails the whole file."""
    cron = cron.replace("@quarterly", "0 0 1 */3 *")  # Airflow's own word, unknown to croniter.
    try:
        croniter(cron).get_next()
    except ValueError:
        raise ValueError(f"{cron!r} is not a cron expression that ever comes due") from None
    return cron
