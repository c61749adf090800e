"""The dead-letter queue as a source, for a replay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dpone.contracts.plan import QuerySource, Step
from dpone.contracts.run import Interval
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.sources.changes import ROW_INTERVAL, Checkpoint, Read
from dpone.runtime.sources.clickhouse import ClickHouseReader
from dpone.runtime.sources.field import Field
from dpone.runtime.sources.scan import Scan
from dpone.runtime.sources.source import Column

REJECTED = "dpone_rejected"


def queued_rows(state: Schema, set_id: str) -> str:
    """FROM and WHERE for one process's queue."""
    return f"FROM {state.sql(REJECTED)} WHERE set_id = {sql.literal(set_id)}"


@dataclass(frozen=True)
class QueueSource:
    """Its text converts to whatever the target now holds. It leaves the checkpoint where it is."""

    scan: Scan

    @classmethod
    def of(cls, state: Schema, step: Step, set_id: str, columns: Sequence[str]) -> "QueueSource":
        rows = queued_rows(state, set_id)
        stored = state.value(f"SELECT groupUniqArrayArray(mapKeys(row)) {rows}")
        names = [name for name in columns if name in stored]
        values = ", ".join(f"__dpone__row[{sql.literal(n)}] AS {sql.name(n)}" for n in names)
        select = f"SELECT {values} FROM (SELECT row AS __dpone__row {rows})"
        query = QuerySource(connection=step.target.connection, sql=select)
        # Its values were masked before they were queued, and must be read on the server.
        plain = step.model_copy(update={"target": step.target.model_copy(update={"mask": {}})})
        return cls(Scan(ClickHouseReader(query, state.client), plain, state.client.endpoint))

    def describe(self, wanted: Mapping[str, str]) -> Sequence[Column]:
        columns = [
            Column(column.name, wanted.get(column.name, column.type), "text", unchecked=True)
            for column in self.scan.describe(wanted)
        ]
        step = self.scan.step
        orders = bool(step.target.strategy.unique_key and not step.source.cursor)
        return [replace(c, bookkeeping=orders and c.name == ROW_INTERVAL) for c in columns]

    def read(
        self, fields: Sequence[Field], since: Checkpoint | None, interval: Interval | None
    ) -> Read:
        return replace(self.scan.within(fields, None), covers="changes", checkpoint=lambda _: since)
