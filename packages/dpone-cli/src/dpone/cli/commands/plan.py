"""`dpone plan`: the steps of a run, from the same plan that the run would execute."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import click

from dpone.api.running import compiled, in_environment
from dpone.cli import options
from dpone.cli.outcome import Outcome
from dpone.cli.text import Line, Span, indent, table
from dpone.contracts.checkpoints import may_use_cursor, may_use_log, may_use_versions
from dpone.contracts.plan import (
    Hook,
    Plan,
    Source,
    Step,
)
from dpone.contracts.run import RunOptions
from dpone.runtime import look
from dpone.runtime.extract.means import ReadPlan
from dpone.runtime.sources import interval
from dpone.runtime.sources.scan import is_current
from dpone.runtime.strategies import choose_strategy


@click.command("plan")
@options.selection
@options.env
def command(ref: str | None, env: str, **selection: Any) -> Outcome:
    """Show the steps that a run of REF would take. Connects to nothing."""
    build, bindings = in_environment(*compiled(ref, **selection), env)
    preferred = bindings.implementations
    plans = []
    for pipeline in build.pipelines:
        steps = tuple(step.implemented(preferred) for step in pipeline.selected_steps)
        plans.append(pipeline.plan.model_copy(update={"steps": steps}))
    return Outcome(
        text=[line for plan in plans for line in ("", *_pipeline(plan))][1:] or ["Nothing to run."],
        data={"plans": plans},
        warnings=build.warnings,
        next_command=options.again("run"),
    )


def _pipeline(plan: Plan) -> Iterator[Line]:
    after = f", after {', '.join(plan.after)}" if plan.after else ""
    yield Span(plan.pipeline, "bold"), after
    for number, step in enumerate(plan.steps, 1):
        after = f", after {', '.join(step.depends_on)}" if step.depends_on else ""
        yield f"  {number}. ", Span(step.name, "bold"), after
        yield from indent(table((), [(Span(verb, "dim"), what) for verb, what in _phases(step)]), 5)


def _phases(step: Step) -> Iterator[tuple[str, str]]:
    target, strategy = step.target, choose_strategy(step, RunOptions())
    if look.applies_to(step, strategy):
        yield "look", "stop here if a small read shows that nothing has changed"
    yield "lock", f"{target.table} on {target.connection.name}"
    yield from _hooks(step.pre_hooks)
    yield from _reading(step.source, _extent(step, strategy.reading))
    if may_use_log(step):
        yield "", "only changed rows, by their keys in the source's log"
    elif step.source.changes == "log":
        yield "", "whole, since a row can enter the predicate without a change in the log"
    elif strategy.reading.by_key and may_use_versions(step):
        yield "", "only changed rows, by their versions, if the table allows it"
    if target.column_names:
        yield "rename", f"columns to {target.column_names}"
    yield from (("rename", f"{old} to {new}") for old, new in target.rename.items())
    yield from (("mask", f"{name} as {mask}") for name, mask in target.mask.items())
    if target.max_rejected_rows is not None:
        yield "reject", f"up to {target.max_rejected_rows:,} rows that do not fit"
    if target.lineage:
        yield "add", f"{target.lineage} lineage columns"
    for gate in step.gates:
        yield "gate", gate.name + (" (warns only)" if gate.severity == "warn" else "")
    yield "publish", f"{strategy.summary(target)}, in one swap"
    yield from _hooks(step.post_hooks)


def _reading(source: Source, extent: str) -> Iterator[tuple[str, str]]:
    """What a source reads, and then the logical steps that it runs."""
    for port in source.inputs:
        yield from _reading(port.source, extent)
    if not source.runs_python:
        yield "read", source.label + "".join(f" on {ref.name}" for ref in source.connections)
        if source.columns:
            yield "", f"only columns {', '.join(source.columns)}"
        if source.exclude_columns:
            yield "", f"without columns {', '.join(source.exclude_columns)}"
        if source.predicate:
            yield "", f"where {source.predicate}"
        if source.cursor:
            yield "", extent
    yield from (("step", line) for line in source.logical_steps)


def _extent(step: Step, reading: ReadPlan) -> str:
    """Which rows the cursor picks."""
    cursor = step.source.cursor
    if not is_current(step):
        return f"{cursor} says which row is newer"
    if interval.bind(step, interval.ANY_INTERVAL).source != step.source:
        return "the rows that the SQL selects for the run's interval"
    if reading.uses_checkpoint(step):
        lookback = timedelta(seconds=step.source.lookback_seconds)
        return f"from the watermark of {cursor}, less {lookback}"
    if reading.by_interval:
        return f"where {cursor} is in the run's interval, if it has one"
    if reading.has_cursor(step) and may_use_cursor(step):
        return f"from the watermark of {cursor} if that is a rowversion, and otherwise whole"
    return f"whole; {cursor} says which row is newer"


def _hooks(hooks: Sequence[Hook]) -> list[tuple[str, str]]:
    return [("hook", f"{hook.id} on {hook.connection.name}") for hook in hooks]
