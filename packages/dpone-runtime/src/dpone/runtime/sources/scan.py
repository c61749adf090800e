"""Any reader as a source that is read whole, or for one interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from dpone.contracts.errors import failure
from dpone.contracts.plan import QuerySource, Step
from dpone.contracts.run import Interval
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.changes import Checkpoint, Read
from dpone.runtime.sources.clickhouse import ClickHouseReader, portable
from dpone.runtime.sources.field import Field
from dpone.runtime.sources.interval import covering
from dpone.runtime.sources.source import Column, Reader, Window


@dataclass(frozen=True)
class Scan:
    """`selected` is the interval that the source's own SQL selects, if it does.

    Unless it goes `by_interval`, a run's interval never narrows a read.
    """

    reader: Reader
    step: Step
    target: Endpoint
    selected: Interval | None = None
    by_interval: bool = True

    def describe(self, wanted: Mapping[str, str]) -> Sequence[Column]:
        columns = self.reader.describe(wanted)
        if isinstance(self.reader, ClickHouseReader) and not self._on_server():
            columns = [portable(column) for column in columns]
        if self.selected:
            from dpone.runtime.sources.interval_column import with_interval_column

            return with_interval_column(self.step, self.reader, columns)
        return columns

    def read(
        self, fields: Sequence[Field], since: Checkpoint | None, interval: Interval | None
    ) -> Read:
        cursor = cursor_field(self.step, fields)
        if self.selected:
            from dpone.runtime.sources.interval_column import read_with_interval

            read = read_with_interval(self.step, self.reader, fields, self.selected, self._read)
            return replace(read, covers=self.selected)
        narrows = self.by_interval and is_current(self.step)
        if narrows and interval and cursor and cursor.type.temporal:
            return self.within(fields, covering(cursor, interval))
        return self.within(fields, None)

    def within(self, fields: Sequence[Field], window: Window | None) -> Read:
        return self._read([field.source for field in fields], window)

    def _read(self, columns: Sequence[Column], window: Window | None = None) -> Read:
        reader, local = self.reader, self._on_server()
        return Read(
            rows=partial(local.select, window=window) if local else reader.read(columns, window),
            covers=window or "everything",
            current=is_current(self.step),
            count=partial(reader.count, window),
            estimate=None if window else reader.estimate(),
        )

    def _on_server(self) -> ClickHouseReader | None:
        """The reader, if the target's server can run its query without moving rows."""
        reader = self.reader
        # The key of a hash must not reach a server, whose logs would keep it.
        if not isinstance(reader, ClickHouseReader) or "hash" in self.step.target.mask.values():
            return None
        if reader.is_on(self.target):
            return reader
        if isinstance(reader.source, QuerySource) and reader.source.server_side:
            raise failure(
                "DPONE_SERVER_SIDE_UNAVAILABLE",
                f"The query must run on the target's server, but the connections"
                f" {reader.source.connection.name} and {self.target.name} differ.",
                "Use one connection for both, or remove query.execution to stream the rows.",
                stage="stage",
            )
        return None


def is_current(step: Step) -> bool:
    """A database shows each row as it is now. Files come late and go, so all are always read."""
    return not step.source.paths


def cursor_field(step: Step, fields: Sequence[Field]) -> Field | None:
    field = next((field for field in fields if field.name == step.source.cursor), None)
    if field is None:
        return None
    ends = (field.source_type, field.type)
    if not all(of.temporal for of in ends) and not all(of.exact_number for of in ends):
        raise failure(
            "DPONE_CURSOR_INVALID",
            f"The cursor {field.name} is a {field.source.source_type} in the source and a"
            f" {field.type.base} in the target, which do not order rows by time.",
            "Set incremental_column to a date, time, integer or decimal column.",
            stage="stage",
        )
    return field
