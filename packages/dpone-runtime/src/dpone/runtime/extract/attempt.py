"""What every stage of one attempt at a load knows."""

from dataclasses import dataclass
from datetime import datetime

from dpone.contracts.plan import Step
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.keys import among
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.clickhouse.server import Server
from dpone.runtime.extract.lineage import is_current_row
from dpone.runtime.extract.shape import Shape
from dpone.runtime.sources.changes import ROW_INTERVAL
from dpone.runtime.sources.field import Field


@dataclass(frozen=True)
class Attempt:
    step: Step
    load_id: str
    started: datetime
    scratch: Scratch
    server: Server
    shape: Shape

    @property
    def schema(self) -> Schema:
        return self.scratch.schema

    @property
    def key(self) -> str:
        """The unique key's columns, as a list in SQL."""
        return sql.names(self.step.target.strategy.unique_key)

    @property
    def has_intervals(self) -> bool:
        """Whether `ROW_INTERVAL` says which of a key's rows is newer. A model may only copy it."""
        return any(f.name == ROW_INTERVAL and f.source.bookkeeping for f in self.shape.fields)

    @property
    def compared(self) -> list[Field]:
        """The fields in which two rows can differ. To come from another file makes no version."""
        sink, fields = self.step.target, self.shape.fields
        if not sink.strategy.keeps_history:
            return [f for f in fields if not (f.name == ROW_INTERVAL and f.source.bookkeeping)]
        named = self.step.source.file_options.file_column
        path = named and sink.name_of(named)
        return [f for f in fields if f.key or not (f.name == path or f.source.bookkeeping)]

    def key_in(self, select: str) -> str:
        """The condition that a row's key is among those that the `select` gives."""
        columns = self.step.target.strategy.unique_key
        return among({name: self.shape.columns[name] for name in columns}, select)

    def current(self, table: str) -> str:
        """For a FROM: the target or a copy of it, without the closed versions of a history."""
        rows, condition = self.schema.sql(table), is_current_row(self.step.target)
        return rows if condition == "1" else f"(SELECT * FROM {rows} WHERE {condition})"

    def keys_of(self, table: str) -> str:
        return f"SELECT {self.key} FROM {self.schema.sql(table)}"

    def keys_not_in(self, ours: str, our_rows: int, theirs: str, their_rows: int) -> list[str]:
        """Queries for the keys that one SELECT of that many rows gives, and another does not."""
        scratch, key = self.scratch, self.step.target.strategy.unique_key
        if 2 * our_rows < their_rows and scratch.slice_count(ours, 2 * our_rows) == 1:
            pairs = [(f"({ours})", f"(SELECT * FROM ({theirs}) WHERE {self.key_in(ours)})")]
        else:
            count = scratch.slice_count(ours, max(our_rows, their_rows))
            sides = (scratch.slices(side, key, count) for side in (ours, theirs))
            pairs = list(zip(*sides, strict=True))
        held = ((one, self.key_in(f"SELECT * FROM {other}")) for one, other in pairs)
        return [f"SELECT DISTINCT {self.key} FROM {one} WHERE NOT {test}" for one, test in held]

    def key_ranges(self, table: str) -> list[str]:
        """Conditions that cover the keys of a work table between them, and each fit in memory.

        Each is a range of keys, so it skips most of a table that is sorted by them.
        """
        keys, rows = self.keys_of(table), self.scratch.rows[table]
        if (count := self.scratch.slice_count(keys, rows)) == 1:
            return [self.key_in(keys)]
        size = rows // count + 1
        return [
            self.key_in(f"{keys} ORDER BY {self.key} LIMIT {size} OFFSET {start}")
            for start in range(0, rows, size)
        ]
