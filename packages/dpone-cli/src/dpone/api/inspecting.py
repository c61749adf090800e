"""Looks at a project's databases: a live check, last loads, rejected rows, and a comparison."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from dpone.api import changes
from dpone.api.checking import CheckReport, check
from dpone.api.running import OnEvent, Selection, in_environment, labelled, prepare, run_build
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
from dpone.manifest.project import find_project
from dpone.manifest.reading.problems import placed
from dpone.runtime.inspect import logs
from dpone.runtime.inspect.live import try_step
from dpone.runtime.inspect.status import Queue, Status, read_queue, read_status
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
        _, dangers = _watch_logs(build, worker, whole=_is_whole(ref, selection))
    found |= {problem.message: problem for problem in dangers if problem.message not in found}
    # Whether a connection works is now known, listed or not.
    offline = [each for each in report.warnings if each.code != "DPONE_CONNECTION_UNLISTED"]
    return replace(
        report,
        errors=(*report.errors, *(p for p in found.values() if p.severity == "error")),
        warnings=(*offline, *(p for p in found.values() if p.severity == "warning")),
    )


def status(
    ref: str | None = None, *, env: str = "dev", **selection: Unpack[Selection]
) -> list[Status]:
    build, bindings = prepare(ref, env, **selection)
    with _inspecting(build, bindings) as worker:
        return [
            read_status(*worker.server_of(step), pipeline.id, step)
            for pipeline, step in build.selected_steps
        ]


def log_status(
    ref: str | None = None, *, env: str = "dev", **selection: Unpack[Selection]
) -> tuple[list[LogStatus], list[Problem]]:
    """The sources' logs, and a warning for each that needs attention."""
    build, bindings = prepare(ref, env, **selection)
    with _inspecting(build, bindings) as worker:
        return _watch_logs(build, worker, whole=_is_whole(ref, selection))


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


def _is_whole(ref: str | None, selection: Selection) -> bool:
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
