"""Looks at a project's databases: a live check, last loads, rejected rows, and a comparison."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Unpack

from dpone.api import changes
from dpone.api.checking import CheckReport, check
from dpone.api.health import ProcessHealth
from dpone.api.overview import Overview, read_overview
from dpone.api.reporting import OnEvent, labelled
from dpone.api.running import Selection, in_environment, prepare, run_build
from dpone.contracts.bindings import Bindings
from dpone.contracts.errors import Problem
from dpone.contracts.plan import Step, Table
from dpone.contracts.run import (
    Interval,
    RunOptions,
    RunReport,
    StepFinished,
)
from dpone.gitops.build import Build
from dpone.gitops.hook_tables import made_by_hooks
from dpone.manifest.project import find_project
from dpone.manifest.reading.problems import placed
from dpone.runtime.inspect import logs
from dpone.runtime.inspect.live import try_step
from dpone.runtime.inspect.status import Queue, read_queue
from dpone.runtime.inspect.unowned import UnownedTable
from dpone.runtime.inspect.verify import Verdict, judge_step
from dpone.runtime.request import Reporter, blank_report
from dpone.runtime.sources.key_store import CHANGED_KEYS
from dpone.runtime.sources.log import LogStatus
from dpone.runtime.sources.sessions import Sessions
from dpone.runtime.target.catalogue import Catalogues
from dpone.runtime.worker import Worker


def check_live(
    ref: str | None = None, *, env: str = "dev", **selection: Unpack[Selection]
) -> CheckReport:
    """What `check` finds, and all that would stop a run before it reads a row."""
    report = check(ref, **selection)
    if not report.pipelines or any(e.path == f"environments/{env}.yaml" for e in report.errors):
        return report
    project = find_project(selection.get("cwd") or Path.cwd())
    build, bindings = in_environment(project, Build(report.pipelines), env)
    found: dict[str, Problem] = {}
    loaded: set[Table] = set()
    with _inspecting(build, bindings) as worker:
        for pipeline, step in build.selected_steps:
            [data] = (p.data for p in pipeline.compilation.compiled if p.step.name == step.name)
            for finding in try_step(worker, pipeline.id, step, loaded):
                problem = finding.problem
                if not finding.of_connection:
                    [problem] = labelled([(pipeline.id, step.name, problem)])
                found.setdefault(problem.message, placed(problem, data.at(*finding.keys)))
            loaded.add(step.target.table)
            loaded.update(Table(schema_name=d, name=n) for (d, n), _ in made_by_hooks(step))
        _, dangers = _watch_logs(build, worker, whole=is_whole(ref, selection))
    found |= {problem.message: problem for problem in dangers if problem.message not in found}
    # Whether a connection works is now known, listed or not.
    offline = [each for each in report.warnings if each.code != "DPONE_CONNECTION_UNLISTED"]
    return replace(
        report,
        errors=(*report.errors, *(p for p in found.values() if p.severity == "error")),
        warnings=(*offline, *(p for p in found.values() if p.severity == "warning")),
    )


@dataclass(frozen=True)
class StatusReport:
    """What no pipeline owns is listed only for the whole project. `unowned_logs` are names."""

    steps: list[ProcessHealth]
    logs: list[LogStatus]
    unowned_tables: list[UnownedTable]
    unowned_logs: list[str]
    warnings: list[Problem]


def status(
    ref: str | None = None,
    *,
    env: str = "dev",
    max_age: timedelta | None = None,
    **selection: Unpack[Selection],
) -> list[ProcessHealth]:
    """Each process's last load and its health. With no good run within `max_age`, it is stale."""
    build, bindings = prepare(ref, env, **selection)
    found = _overview(build, bindings, ref, selection, max_age)
    return [found.health[id] for id in found.selected]


def status_report(
    ref: str | None = None,
    *,
    env: str = "dev",
    max_age: timedelta | None = None,
    **selection: Unpack[Selection],
) -> StatusReport:
    """`status`, with the sources' logs and with what no pipeline owns any more."""
    build, bindings = prepare(ref, env, **selection)
    found, whole = _overview(build, bindings, ref, selection, max_age), is_whole(ref, selection)
    with _inspecting(build, bindings) as worker:
        watched, warnings = _watch_logs(build, worker, whole=whole)
    warnings += (each for each in build.warnings if each.code == "DPONE_DEPENDENCY_UNCHECKED")
    used = logs.names_in_use((step for _, step in build.selected_steps), bindings.log_owner)
    unowned = [log.name for log in watched if whole and not log.name.startswith(used)]
    steps = [found.health[id] for id in found.selected]
    return StatusReport(steps, watched, found.unowned, unowned, [*found.warnings, *warnings])


def _overview(
    build: Build,
    bindings: Bindings,
    ref: str | None,
    selection: Selection,
    max_age: timedelta | None,
) -> Overview:
    """Only the server of a selected target must answer."""
    project, whole = find_project(selection.get("cwd") or Path.cwd()), is_whole(ref, selection)
    found = read_overview(project, build, bindings, whole=whole, max_age=max_age)
    for _, step in build.selected_steps:
        if step.target.connection in found.errors:
            raise found.errors[step.target.connection]
    return found


def _watch_logs(
    build: Build, worker: Worker, *, whole: bool
) -> tuple[list[LogStatus], list[Problem]]:
    """Only a project that has ever read a log asks all its sources for one that is left over."""
    steps, bindings = [step for _, step in build.selected_steps], worker.sessions.bindings

    def has_read_a_log(step: Step) -> bool:
        if step.target.connection in worker.sessions.dead:
            return False
        client, catalogue = worker.server_of(step)
        return CHANGED_KEYS in catalogue.state_tables(client, step.target.state_schema)

    others = logs.connections(steps, bindings) if whole and any(map(has_read_a_log, steps)) else []
    return changes.watch(build, bindings, others=others, whole=whole)


def is_whole(ref: str | None, selection: Mapping[str, object]) -> bool:
    return not (ref or selection.get("select") or selection.get("exclude"))


def rejected(
    ref: str | None = None, *, env: str = "dev", limit: int = 20, **selection: Unpack[Selection]
) -> list[Queue]:
    """The dead-letter queues that hold rows, each with the first `limit` of them."""
    build, bindings = prepare(ref, env, **selection)
    return _queues(build, bindings, limit)


def replay(
    ref: str | None = None,
    *,
    env: str = "dev",
    on_event: OnEvent = None,
    **selection: Unpack[Selection],
) -> RunReport:
    """Load the queued rows under the pipelines' present rules. Those that fail stay queued."""
    build, bindings = prepare(ref, env, **selection)
    queues = _queues(build, bindings, 0)
    waiting = tuple(
        replace(pipeline, selected=steps)
        for pipeline in build.pipelines
        if (steps := tuple(queue.step for queue in queues if queue.pipeline == pipeline.id))
    )
    return run_build(Build(waiting), bindings, RunOptions(replay=True), on_event)


def verify(
    ref: str | None = None,
    *,
    env: str = "dev",
    interval: Interval | None = None,
    limit: int = 10,
    allow_extra: bool = False,
    on_event: OnEvent = None,
    **selection: Unpack[Selection],
) -> list[Verdict]:
    """Compares targets with sources. A difference is an error, unless `allow_extra` covers it."""
    build, bindings = prepare(ref, env, **selection)
    emit, options = on_event or (lambda _: None), RunOptions(interval=interval)
    verdicts = []
    with _inspecting(build, bindings, readonly=False) as worker:
        for pipeline, step in build.selected_steps:
            report = blank_report(str(pipeline.id), step)
            reporter = Reporter(report, emit)
            verdicts.append(judge_step(worker, step, options, reporter, limit, allow_extra))
            emit(StepFinished(report=report.model_copy(update={"status": "unchanged"})))
    return verdicts


def _inspecting(build: Build, bindings: Bindings, *, readonly: bool = True) -> closing[Worker]:
    catalogues = Catalogues(step.target for _, step in build.selected_steps)
    return closing(Worker(Sessions(bindings, readonly=readonly), catalogues))


def _queues(build: Build, bindings: Bindings, limit: int) -> list[Queue]:
    with _inspecting(build, bindings) as worker:
        queues = (
            read_queue(*worker.server_of(step), pipeline.id, step, limit)
            for pipeline, step in build.selected_steps
        )
        return [queue for queue in queues if queue.reasons]
