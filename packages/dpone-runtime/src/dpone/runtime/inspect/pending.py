"""Finds the rows that have changed in a source since its last load, as the next run would."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.extract.extract import extract
from dpone.runtime.request import Request
from dpone.runtime.strategies import choose_strategy
from dpone.runtime.target.contents import read_contents
from dpone.runtime.target.state import ExistingTable, TargetState


@dataclass(frozen=True)
class Pending:
    """Work tables of the rows that the next run would read, and of the keys it would delete."""

    scratch: Scratch
    rows: str
    gone: str | None

    def explains(self, aliases: Sequence[str], names: Sequence[str]) -> str:
        """A condition on a difference's `kind`, and on its `aliases` for these columns."""

        def among(table: str | None) -> str:
            select = table and f"SELECT {sql.row(names)} FROM {self.scratch.schema.sql(table)}"
            return f"{sql.row(aliases)} IN ({select})" if select else "0"

        return (
            f"kind IN ('missing', 'differing') AND {among(self.rows)}"
            f" OR kind = 'extra' AND {among(self.gone)}"
        )


def find_pending(request: Request, beside: Scratch, target: TargetState) -> Pending | None:
    """None unless a checkpoint tells, and the target is as its last load left it."""
    step, info, schema = request.step, target.info, beside.schema
    plan, query = choose_strategy(step, request.options).reading, step.source.as_query()
    if not (info and plan.incremental and target.writer.position and step.source.connection):
        return None
    if request.options.interval or (query and step.target.table in query.reads):
        return None
    schema.catch_up(info.name)
    contents, rows = read_contents(schema, [info.name])[info.name], schema.count(info.name)
    left, lost = target.entry.views.left, info.keeps_every_row and rows < target.entry.rows
    if lost or not (left and left.describes(contents)):
        return None
    # Without its fingerprint, even a small table is read from its checkpoint.
    writer = target.writer.model_copy(update={"fingerprint": None})
    target = replace(target, writer=writer, table=ExistingTable(info, contents, rows))
    scratch = Scratch(schema, beside.target, f"{beside.token}_pending")
    found = extract(request, plan, scratch, target)
    if not found or found.read.covers != "changes":
        scratch.drop(*scratch.rows)
        return None
    scratch.require_whole()
    return Pending(scratch, found.staged.table, found.deletes.gone)
