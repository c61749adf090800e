"""`dpone run`: load pipelines, and sum up what happened."""

from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import click

from dpone import api
from dpone.api.reporting import label, labelled
from dpone.cli import options
from dpone.cli.forking import while_importing
from dpone.cli.main import OWN_PROCESS
from dpone.cli.outcome import Outcome, usage_error
from dpone.cli.progress import progress
from dpone.cli.text import Cell, Line, Span, Style, command_line, figure, table
from dpone.contracts.bindings import Bindings
from dpone.contracts.errors import DponeError
from dpone.contracts.plan import Plan
from dpone.contracts.run import RunOptions, RunReport, StepReport
from dpone.runtime.startup import trim_imports

Chosen = list[tuple[Plan, tuple[str, ...]]]

_STATUS_STYLES: dict[str, Style] = {
    "loaded": "good",
    "unchanged": "dim",
    "failed": "bad",
    "skipped": "warn",
}


@click.command("run")
@options.selection
@options.env
@click.option("--full-refresh", is_flag=True, help="Read everything again and replace the target.")
@click.option(
    "--drop-archived",
    is_flag=True,
    help="Let --full-refresh drop the rows of files that are gone, and an append's purged rows.",
)
@options.interval
@click.option(
    "--jobs",
    "-j",
    type=click.IntRange(min=1),
    metavar="N",
    help="Run up to N independent processes side by side. By default, 4 plain copies.",
)
@click.option(
    "--sample",
    type=click.IntRange(min=1),
    metavar="N",
    help="Load only N rows. Needs --target temporary and a signed platform overlay.",
)
@click.option("--target", type=click.Choice(["temporary"]), help="Where a sample goes.")
@click.option(
    "--overlay",
    type=click.Path(path_type=Path, readable=False),
    help="The overlay for a sample; by default $DPONE_PLATFORM_OVERLAY.",
)
def command(
    ref: str | None,
    env: str,
    full_refresh: bool,
    drop_archived: bool,
    interval_start: datetime | None,
    interval_end: datetime | None,
    jobs: int | None,
    sample: int | None,
    target: str | None,
    overlay: Path | None,
    **selection: Any,
) -> Outcome:
    """Load the pipeline REF, or with no REF the whole project, in dependency order."""
    interval = options.as_interval(interval_start, interval_end)
    if drop_archived and not full_refresh:
        raise usage_error("Only a full refresh drops archived rows.", "Add --full-refresh.")
    if sample or target or overlay:
        if not (sample and target):
            raise usage_error(
                "--sample and --target go together.", "Give both: --sample 1000 --target temporary"
            )
        if full_refresh:
            raise usage_error("A sample always starts from nothing.", "Leave out --full-refresh.")
        if jobs and jobs > 1:
            raise usage_error("A sample runs one process at a time.", "Leave out --jobs.")
        return _sample(ref, sample, env=env, overlay=overlay, interval=interval, **selection)
    prepare = partial(_prepare, ref, env, **selection)
    if click.get_current_context().obj == OWN_PROCESS:
        chosen, bindings = while_importing("dpone.runtime.jobs", prepare)
        trim_imports((plan for plan, _ in chosen), bindings)
    else:
        chosen, bindings = prepare()
    from dpone.runtime.jobs import run_plans

    asked = RunOptions(full_refresh=full_refresh, drop_archived=drop_archived, interval=interval)
    with progress() as on_event:
        report = run_plans(chosen, bindings, asked, on_event or (lambda _: None), jobs)
    if not report.passed:
        report = _with_advice(report, chosen, ref, env, **selection)
    return run_outcome(report, _look_at(report.steps[-1], bindings) if report.steps else None)


def _prepare(ref: str | None, env: str, **selection: Any) -> tuple[Chosen, Bindings]:
    """Gives none of the compiler's classes, so that a good run need not import them."""
    from dpone.api.running import prepare

    build, bindings = prepare(ref, env, **selection)
    return build.chosen, bindings


def _with_advice(
    report: RunReport, chosen: Chosen, ref: str | None, env: str, **selection: Any
) -> RunReport:
    """Advice points into the project's files, so there is none if those have changed meanwhile."""
    from dpone.api.running import prepare, with_advice

    with suppress(DponeError):
        build, _ = prepare(ref, env, **selection)
        if build.chosen == chosen:
            return with_advice(report, build)
    return report


def run_outcome(report: RunReport, following: str | None) -> Outcome:
    return Outcome(
        text=summary(report),
        data={"schema": report.schema_, "steps": report.steps},
        errors=labelled((s.pipeline, s.step, each) for s in report.steps for each in s.errors),
        warnings=labelled((s.pipeline, s.step, each) for s in report.steps for each in s.warnings),
        next_command=following,
    )


def _sample(ref: str | None, rows: int, **asked: Any) -> Outcome:
    with progress() as on_event:
        sample = api.sample(ref, rows, on_event=on_event, **asked)
    from dpone.cli.sample import sample_outcome

    words = options.given("select", "exclude", "state", "env", "interval_start", "interval_end")
    return sample_outcome(sample, command_line("run", sample.source_snapshot.pipeline_id, *words))


def summary(report: RunReport) -> list[Line]:
    if not report.steps:
        return ["Nothing to run."]
    headers = ["process", "target", "status", "read", "written", "in target", "time"]
    rows = [_row(step) for step in report.steps]
    if any(row[-1] for row in rows):
        return table([*headers, "notes"], rows, right=range(3, 7))
    return table(headers, [row[:-1] for row in rows], right=range(3, 7))


def _row(step: StepReport) -> list[Cell]:
    ran = step.status in ("loaded", "unchanged")
    counts = (step.rows_read, step.rows_written, step.target_rows)
    by_key = step.rows_updated or step.read_by in ("log", "row versions")
    notes = {
        "inserted": step.rows_written - step.rows_updated if by_key else 0,
        "updated": step.rows_updated,
        "deleted": step.rows_deleted,
        "rejected": step.rows_rejected,
        **{f"adjusted in {column}": values for column, values in step.adjusted.items()},
    }
    told = [f"{number:,} {note}" for note, number in notes.items() if number]
    return [
        label(step.pipeline, step.step),
        step.target,
        Span(step.status, _STATUS_STYLES[step.status]),
        *(figure(number if ran else None) for number in counts),
        "-" if step.status == "skipped" else f"{step.seconds:.1f}s",
        ", ".join(told + [f"by {step.read_by}"] * bool(ran and step.read_by)),
    ]


def _look_at(step: StepReport, bindings: Bindings) -> str:
    from dpone.cli.commands.query import clickhouse_connections
    from dpone.runtime.clickhouse.sql import name

    parts = (part if part.isidentifier() else name(part) for part in step.target.split(".", 1))
    elsewhere = options.given("env")
    if step.connection and clickhouse_connections(bindings) != [step.connection]:
        elsewhere += ["--connection", step.connection]
    return command_line("query", f"SELECT * FROM {'.'.join(parts)} LIMIT 10", *elsewhere)
