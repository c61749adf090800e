"""`dpone status`: each process's last load and health, and what no pipeline owns any more."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import click

from dpone.api import inspecting
from dpone.api.health import WORST_FIRST, Health, ProcessHealth
from dpone.api.reporting import label
from dpone.cli import options
from dpone.cli.outcome import Outcome
from dpone.cli.text import Cell, Line, Span, Style, count, figure, indent, table
from dpone.contracts.errors import Problem, failure
from dpone.manifest.grammar.values import seconds
from dpone.runtime.sources.log import LogStatus

_HEADERS = ("process", "target", "status", "started (UTC)", "in target", "queued", "watermark")
_SHOWN = 5
_STYLES: dict[Health, Style] = {"ok": "good", "failed": "bad", "never_run": "dim"}
# For each value of --fail-on, the best health that fails.
_LIMITS: dict[str, Health] = {"failed": "failed", "stale": "never_run", "warning": "warning"}


def _age(_ctx: click.Context, _param: click.Parameter, text: str | None) -> timedelta | None:
    if text is not None and not (re.fullmatch("([0-9]{1,6}[smhdw]){1,5}", text) and seconds(text)):
        raise click.BadParameter("Write a duration such as 90m, 26h or 2d.")
    return timedelta(seconds=seconds(text)) if text else None


@click.command("status")
@options.selection
@options.env
@click.option(
    "--fail-on",
    type=click.Choice(list(_LIMITS)),
    help="Exit with 1 if a process is in this state or a worse one. Never run counts as stale.",
)
@click.option(
    "--max-age",
    metavar="DURATION",
    callback=_age,
    help="Call a process stale if its last good run is older than this, such as 26h.",
)
def command(
    ref: str | None, env: str, fail_on: str | None, max_age: timedelta | None, **selection: Any
) -> Outcome:
    """Show the last load and the health of each process of REF, or of the whole project."""
    found = inspecting.status_report(ref, env=env, max_age=max_age, **selection)
    about = defaultdict(list)
    for each in sorted(found.steps, key=lambda each: WORST_FIRST.index(each.health)):
        for note in _notes(each):
            about[note].append(label(each.pipeline, each.step))
    notes = [*(_files_line(s) for s in found.steps if s.files), *map(_log_line, found.logs)]
    notes += ((Span(_listed(names), "bold"), f": {note}") for note, names in about.items())
    following = ["dlq", "list"] if any(each.queued for each in found.steps) else ["verify"]
    following = ["run"] if {each.health for each in found.steps} - {"ok", "warning"} else following
    return Outcome(
        text=[
            *table(_HEADERS, map(_row, found.steps), right=(4, 5)),
            *(["", *notes] if notes else []),
            *_unowned(found),
        ],
        data={name: value for name, value in vars(found).items() if name != "warnings"},
        errors=_unhealthy(found, fail_on) if fail_on else (),
        warnings=found.warnings,
        next_command=options.again(*following),
    )


def _row(found: ProcessHealth) -> list[Cell]:
    state = found.status if found.health in ("ok", "failed") else found.health
    return [
        label(found.pipeline, found.step),
        found.target,
        Span(state.replace("_", " "), _STYLES.get(found.health, "warn")),
        f"{found.started_at:%F %T}" if found.started_at else "-",
        figure(found.target_rows),
        Span(f"{found.queued:,}", "warn") if found.queued else "-",
        found.watermark or "-",
    ]


def _listed(names: list[str]) -> str:
    return (
        ", ".join(names)
        if len(names) <= 6
        else f"{', '.join(names[:5])} and {len(names) - 5:,} more"
    )


def _notes(found: ProcessHealth) -> Iterator[str]:
    if found.status == "failed":
        yield f"{found.error.splitlines()[0]} [{found.error_code}]"
        for each in found.missing_intervals[:_SHOWN]:
            span = f"--interval-start {each.start:%FT%TZ} --interval-end {each.end:%FT%TZ}"
            yield f"An interval is missing. Run it with {span}"
        if later := found.missing_intervals[_SHOWN:]:
            yield f"The same goes for {count(len(later), 'later interval')}."
    elif found.status == "target_lost":
        yield "The target was dropped, emptied or replaced. The next run reads everything."
    elif found.status == "loaded" and not found.audited:
        yield "The journal shows this load as published. It has no audit row."
    # A dead source is the one reason of many tables.
    tables = defaultdict[tuple[Health, bool, str], list[str]](list)
    for cause in found.causes:
        if cause.health != "failed" or cause.process != (found.pipeline, found.step):
            tables[cause.health, cause.waits, cause.reason].append(cause.table)
    for (health, waits, reason), (name, *others) in tables.items():
        start = "Stale, because " if health in ("failed", "stale") else ""
        subject = f"its runs wait for {name}, which" if waits else name
        more = f" The same goes for {count(len(others), 'other table')}." if others else ""
        yield f"{start}{subject} {reason}.{more}"


def _files_line(found: ProcessHealth) -> Line:
    told = f": {count(found.files or 0, 'file')} loaded, the latest {', '.join(found.latest_files)}"
    return Span(label(found.pipeline, found.step), "bold"), told


def _log_line(log: LogStatus) -> Line:
    sizes = {"not read yet": log.lag_bytes, "held in the source": log.held_bytes}
    told = [f"{size / 2**20:,.1f} MB {what}" for what, size in sizes.items() if size is not None]
    return Span(log.connection, "bold"), ", ".join([f": the log {log.name}", *told])


def _unowned(found: inspecting.StatusReport) -> list[Line]:
    rows = [
        (
            f"table {each.table}",
            each.connection,
            "" if each.rows is None else count(each.rows, "row"),
            f"was loaded by {', '.join(each.loaded_by)}",
        )
        for each in found.unowned_tables
    ]
    logs = (log for log in found.logs if log.name in found.unowned_logs)
    rows += ((f"log {log.name}", log.connection, "", "") for log in logs)
    heading = Span("No pipeline of this project owns these any more:", "bold")
    return ["", heading, *indent(table((), rows))] if rows else []


def _unhealthy(found: inspecting.StatusReport, fail_on: str) -> Sequence[Problem]:
    counts = Counter(each.health for each in found.steps)
    failing = WORST_FIRST[: WORST_FIRST.index(_LIMITS[fail_on]) + 1]
    told = [f"{each.replace('_', ' ')}: {counts[each]:,}" for each in failing if counts[each]]
    if fail_on == "warning" and found.warnings:
        told.append(f"other warnings: {len(found.warnings):,}")
    if not told:
        return ()
    return failure(
        "DPONE_STATUS_UNHEALTHY",
        f"Not all is healthy ({', '.join(told)}).",
        f"Mend the causes that are listed, then run: {options.again('run')}",
        stage="status",
    ).problems
