"""`dpone verify`: how each target differs from its source."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import click

from dpone.api import inspecting
from dpone.api.reporting import label, labelled
from dpone.cli import options
from dpone.cli.outcome import Outcome
from dpone.cli.progress import progress
from dpone.cli.text import Cell, Line, Span, count, figure, indent, nullable, table
from dpone.runtime.inspect.compare import Difference
from dpone.runtime.inspect.verify import Verdict

_HEADERS = ("process", "target", "result", "in source", "in target", "queued")
_MEANINGS = {
    "missing": "missing from the target",
    "extra": "only in the target",
    "differing": "with differing values",
    "repeated": "repeated in the target",
    "unfit": "that a run would reject, not yet in the dead-letter queue",
    "pending": "changed in the source since the last load",
}


@click.command("verify")
@options.selection
@options.env
@options.interval
@click.option("--allow-extra", is_flag=True, help="Accept rows that the strategy keeps on purpose.")
@options.limit(10, "Name at most N keys for each kind of difference.")
def command(
    ref: str | None,
    env: str,
    interval_start: datetime | None,
    interval_end: datetime | None,
    allow_extra: bool,
    limit: int,
    **selection: Any,
) -> Outcome:
    """Compare every value in the targets of REF with the sources. Changes no target."""
    interval = options.as_interval(interval_start, interval_end)
    with progress() as on_event:
        verdicts = inspecting.verify(
            ref,
            env=env,
            interval=interval,
            limit=limit,
            allow_extra=allow_extra,
            on_event=on_event,
            **selection,
        )
    following = ["dlq", "list"] if any(verdict.queued for verdict in verdicts) else ["status"]
    return Outcome(
        text=[
            *table(_HEADERS, map(_row, verdicts), right=(3, 4, 5)),
            *(line for v in verdicts for each in v.differences for line in _details(v, each)),
        ],
        data={"steps": verdicts},
        errors=labelled((v.pipeline, v.step, error) for v in verdicts for error in v.errors),
        next_command=options.again(*following),
    )


def _row(verdict: Verdict) -> list[Cell]:
    if verdict.errors:
        result = Span("differs" if verdict.differences else "not compared", "bad")
    else:
        kinds = {each.kind for each in verdict.differences}
        result = Span(
            "behind" if "pending" in kinds else "holds more" if kinds else "equal", "good"
        )
    counts = (verdict.source_rows, verdict.target_rows, verdict.queued or None)
    return [label(verdict.pipeline, verdict.step), verdict.target, result, *map(figure, counts)]


def _details(verdict: Verdict, found: Difference) -> Iterator[Line]:
    noun = "key" if verdict.key and found.kind != "unfit" else "row"
    title = f": {count(found.count, noun)} {_MEANINGS[found.kind]}"
    if found.columns:
        title += f", in {', '.join(f'{name} ({keys:,})' for name, keys in found.columns.items())}"
    if found.kind == "extra" and verdict.extra_expected:
        title += f". That is expected: {verdict.extra_expected}"
    yield from ("", (Span(label(verdict.pipeline, verdict.step), "bold"), title))
    last = {"differing": "differs in", "unfit": "reason", "pending": "differs in"}.get(
        found.kind, ""
    )
    rows = [[*map(nullable, e.values.values()), ", ".join(e.detail)] for e in found.examples]
    yield from indent(table([*found.examples[0].values, last], rows))
    if found.count > len(rows) and verdict.key:
        yield Span(f"  and {found.count - len(rows):,} more; raise --limit to see them", "dim")
