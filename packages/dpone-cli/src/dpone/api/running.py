"""Runs a project's pipelines in dependency order."""

import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

from dpone.api.reporting import OnEvent
from dpone.contracts.bindings import Bindings
from dpone.contracts.connectors import CLICKHOUSE
from dpone.contracts.errors import Exit, Fix, failure
from dpone.contracts.plan import ConnectionRef, Table
from dpone.contracts.run import Event, Interval, RunOptions, RunReport, StepReport
from dpone.gitops.bindings import check_connections, load_bindings
from dpone.gitops.build import Build, compile_project
from dpone.manifest.project import Project, find_project


class Selection(TypedDict, total=False):
    """The selectors, the release that state:modified compares with, and a folder of the project."""

    select: Sequence[str]
    exclude: Sequence[str]
    state: Path | None
    cwd: Path | None


def run(
    ref: str | None = None,
    *,
    env: str = "dev",
    full_refresh: bool = False,
    drop_archived: bool = False,
    interval: Interval | None = None,
    jobs: int | None = None,
    on_event: OnEvent = None,
    **selection: Unpack[Selection],
) -> RunReport:
    """Load what `ref` names, by default the whole project around `cwd`.

    A project that does not compile raises `DponeError` before anything runs. A step that fails
    is in the report, and what depends on it is skipped. Up to `jobs` steps run side by side;
    by default four plain copies, and any other step alone.
    """
    if _in_event_loop():
        raise failure(
            "DPONE_EVENT_LOOP_RUNNING",
            "run() was called inside an event loop, which it would block.",
            "Call `await dpone.api.arun(…)` instead.",
            stage="run",
            exit_code=Exit.USAGE,
        )
    build, bindings = prepare(ref, env, **selection)
    options = RunOptions(full_refresh=full_refresh, drop_archived=drop_archived, interval=interval)
    return run_build(build, bindings, options, on_event, jobs)


async def arun(ref: str | None = None, *, on_event: OnEvent = None, **options: Any) -> RunReport:
    """`run` in a thread, with events on the caller's loop. A cancellation waits for clean-up."""
    import asyncio

    loop, cancelled = asyncio.get_running_loop(), threading.Event()

    def relay(event: Event) -> None:
        if cancelled.is_set():
            raise asyncio.CancelledError
        if on_event:
            loop.call_soon_threadsafe(on_event, event)

    running = asyncio.ensure_future(asyncio.to_thread(run, ref, on_event=relay, **options))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        cancelled.set()
        await asyncio.gather(running, return_exceptions=True)
        raise


def _in_event_loop() -> bool:
    with suppress(KeyError, RuntimeError):
        return bool(sys.modules["asyncio"].get_running_loop())
    return False


def compiled(ref: str | None, cwd: Path | None = None, **selection: Any) -> tuple[Project, Build]:
    project = find_project(cwd := cwd or Path.cwd())
    return project, compile_project(project, ref, cwd=cwd, **selection)


def prepare(ref: str | None, env: str, **selection: Unpack[Selection]) -> tuple[Build, Bindings]:
    project, build = compiled(ref, **selection)
    check_connections(project, build.pipelines)
    return in_environment(project, build, env)


def in_environment(project: Project, build: Build, env: str) -> tuple[Build, Bindings]:
    """The build with the names that its tables have in an environment, and the bindings of that."""
    bindings = load_bindings(project, env, build)
    if not (prefix := bindings.prefix):
        return build, bindings
    from dpone.runtime.connections.prefix import prefixed

    def place(connection: str, database: str, name: str) -> tuple[str, str, str]:
        ref = ConnectionRef(name=connection, type=CLICKHOUSE.type)
        table = bindings.table(ref, Table(schema_name=database, name=name))
        return connection, table.schema_name, name

    pipelines = []
    for pipeline in build.pipelines:
        plan = prefixed(pipeline.plan, bindings)
        steps = {step.name: step for step in plan.steps}
        processes = tuple(
            replace(
                each,
                step=steps[each.step.name],
                reads=frozenset(place(*read) for read in each.reads),
                writes=(each.writes[0], prefix.text + each.writes[1], each.writes[2]),
            )
            for each in pipeline.compilation.compiled
        )
        compilation = replace(pipeline.compilation, compiled=processes)
        pipelines.append(replace(pipeline, plan=plan, compilation=compilation))
    return replace(build, pipelines=tuple(pipelines)), bindings


def run_build(
    build: Build,
    bindings: Bindings,
    options: RunOptions,
    on_event: OnEvent,
    jobs: int | None = None,
) -> RunReport:
    # Imported here so that checking a project never pays for Arrow.
    from dpone.runtime.jobs import run_plans

    report = run_plans(
        build.chosen, bindings, options, on_event or (lambda _: None), jobs and max(jobs, 1)
    )
    return report if report.passed else with_advice(report, build)


def with_advice(report: RunReport, build: Build) -> RunReport:
    """Adds the fixes that need the project's files, which the runtime does not know."""
    from dpone.api.overrides import with_overrides

    return RunReport(
        steps=tuple(with_overrides(_with_upstream(s, build), build) for s in report.steps)
    )


def _with_upstream(report: StepReport, build: Build) -> StepReport:
    """A table may be missing only because the process that loads it was not selected."""
    missing = [error for error in report.errors if error.code == "DPONE_SOURCE_TABLE_MISSING"]
    if not missing:
        return report
    [pipeline] = (each for each in build.pipelines if each.id == report.pipeline)
    [step] = (each for each in pipeline.plan.steps if each.name == report.step)
    left_out = {*pipeline.plan.after} - {each.id for each in build.pipelines}
    left_out |= {*step.depends_on} - {*pipeline.selected}
    if not (left_out and any(ref.is_clickhouse for ref in step.source.connections)):
        return report
    advice = f"To load what it reads too, run `dpone run --select +id:{pipeline.id}`."
    fix = Fix(id="run_upstream", description=advice)
    errors = (
        error.model_copy(update={"fixes": (*error.fixes, fix)}) if error in missing else error
        for error in report.errors
    )
    return report.model_copy(update={"errors": tuple(errors)})
