"""`dpone dlq`: show and reload the rows that loads have set aside."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import click

from dpone.api import inspecting
from dpone.api.reporting import label
from dpone.cli import options
from dpone.cli.commands.run import run_outcome
from dpone.cli.outcome import Outcome
from dpone.cli.progress import progress
from dpone.cli.text import Line, Span, count, indent, nullable, table
from dpone.runtime.inspect.status import Queue

_EMPTY = "No rows are in the dead-letter queue."


@click.group("dlq")
def command() -> None:
    """Show and reload the rows in the dead-letter queue."""


@command.command("list")
@options.selection
@options.env
@options.limit(20, "Show at most N rows of each process.")
def list_rows(ref: str | None, env: str, limit: int, **selection: Any) -> Outcome:
    """Show the rejected rows of REF, or of the whole project, with their reasons."""
    queues = inspecting.rejected(ref, env=env, limit=limit, **selection)
    following = ["dlq", "replay"] if queues else ["status"]
    return Outcome(
        text=[line for queue in queues for line in _listing(queue)][1:] or [_EMPTY],
        data={"queues": queues},
        next_command=options.again(*following),
    )


@command.command("replay")
@options.selection
@options.env
def replay(ref: str | None, env: str, **selection: Any) -> Outcome:
    """Load the rejected rows that now pass. Reads no source, and runs no hook."""
    with progress() as on_event:
        report = inspecting.replay(ref, env=env, on_event=on_event, **selection)
    left = sum(step.rows_rejected for step in report.steps)
    following = ["dlq", "list"] if left else ["verify"]
    outcome = run_outcome(report, options.again(*following))
    advice = "Change the type or gate that rejects, or the source."
    note = ["", f"Still queued: {count(left, 'row')}. {advice}"] if left else []
    return replace(outcome, text=[*outcome.text, *note] if report.steps else [_EMPTY])


def _listing(queue: Queue) -> Iterator[Line]:
    total = sum(queue.reasons.values())
    name = Span(label(queue.pipeline, queue.step), "bold")
    yield from ("", (name, f": {count(total, 'row')} kept out of {queue.target}"))
    yield from indent(table((), [(f"{n:,}", why) for why, n in queue.reasons.items()], right=[0]))
    columns = list(dict.fromkeys(column for each in queue.rows for column in each.row))
    rows = [[*(nullable(e.row.get(c, "")) for c in columns), e.reason] for e in queue.rows]
    yield from ("", *indent(table([*columns, "reason"], rows)))
    if total > len(rows):
        yield Span(f"  and {total - len(rows):,} more; raise --limit to see them", "dim")
