"""Describes a load to a source that keeps track of itself."""

from functools import partial
from typing import TYPE_CHECKING

from dpone.contracts.errors import DponeError
from dpone.runtime.request import Request
from dpone.runtime.sources.destination import Destination
from dpone.runtime.target.state import TargetState

if TYPE_CHECKING:
    from dpone.runtime.extract.means import ReadPlan


def destination(request: Request, plan: "ReadPlan", target: TargetState) -> Destination:
    sink, reporter, info = request.step.target, request.reporter, target.info
    journaled = target.entry.writers.get(request.writer_name, target.writer)
    lost = target.lost.writers.get(request.writer_name) if target.lost else None
    where = request.client, sink.state_schema

    def warn(warning: DponeError) -> None:
        """A source may be described more than once."""
        if str(warning) not in (known.message for known in reporter.report.warnings):
            reporter.warn(*warning.problems)

    return Destination(
        process=request.writer_name,
        options=request.options,
        client=request.client,
        columns={name: column.type for name, column in info.columns.items()} if info else {},
        filled=target.writer.filled,
        checkpoint=journaled.position or {},
        trusted=bool(target.writer.position) and not request.options.full_refresh,
        lost=(lost and lost.position) or {},
        accumulates=(plan.incremental or plan.by_partition) and not sink.strategy.delete_missing,
        incremental=plan.incremental,
        replaces=plan.replaces,
        state=partial(request.catalogue.schema, *where),
        state_with=partial(request.catalogue.state, *where),
        warn=warn,
    )
