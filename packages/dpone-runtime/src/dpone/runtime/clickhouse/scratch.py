"""The tables that one attempt at a load works in, beside its target."""

import math
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.model import sha256
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema

# A row in a hash table costs about this many bytes, and this many times its own size.
_ROW_OVERHEAD, _ROW_COPIES = 250, 3
_SAMPLE_ROWS = 10_000
_MOST_LITERALS = 50
_AMPLE_ROW_BYTES = 32 << 10  # With this much memory for each row, their size is not measured.


def prefix_for(target: str) -> str:
    """Shared by every attempt on this target, so that each finds what the others left."""
    return f"__dpone_{sha256(target.encode())[:12]}_"


@dataclass(frozen=True)
class Scratch:
    """`rows` says how many rows each work table is due to hold, by the count of those written.

    That does not hold for the `uncounted` ones, which fold or expire rows.
    """

    schema: Schema
    target: str
    token: str = field(default_factory=lambda: secrets.token_hex(6))
    rows: dict[str, int] = field(default_factory=dict)
    uncounted: set[str] = field(default_factory=set)

    @property
    def prefix(self) -> str:
        return prefix_for(self.target)

    def name(self, role: str) -> str:
        return f"{self.prefix}{self.token}_{role}"

    def create(self, role: str, definition: str) -> str:
        name = self.name(role)
        self.schema.create(name, definition)
        self.rows[name] = 0
        return name

    def insert(self, table: str, select: str, columns: Iterable[str] = ()) -> int:
        """Add a query's rows to a work table. Returns how many there were."""
        into = self.schema.sql(table) + (f" ({names})" if (names := sql.names(columns)) else "")
        written = self.schema.client.command(f"INSERT INTO {into} {select}")
        if written is None:  # A proxy dropped the header that has the count.
            written = self.schema.count(table) - self.rows[table]
        self.rows[table] += written
        return written

    def send(self, table: str, batches: Iterable[pa.RecordBatch], types: dict[str, str]) -> None:
        def counted() -> Iterator[pa.RecordBatch]:
            for batch in batches:
                self.rows[table] += batch.num_rows
                yield batch

        self.schema.client.insert(self.schema.table(table), counted(), types)

    def select_into(
        self, role: str, selects: Sequence[str], order_by: str = "tuple()", columns: str = ""
    ) -> str:
        """A new work table with the rows of all the `selects`, and by default their columns."""
        engine = f"{self.schema.merge_tree(order_by)} SETTINGS allow_nullable_key = 1"
        # A Replicated database refuses to create and fill a table in one statement.
        like = f"({columns}) {engine}" if columns else f"{engine} EMPTY AS {selects[0]}"
        name = self.create(role, like)
        for select in selects:
            self.insert(name, select)
        self.schema.catch_up(name)
        return name

    def is_among(self, value: str, texts: Sequence[str]) -> str:
        """A condition. A statement has no room for many texts, so those go in a work table."""
        if len(texts) <= _MOST_LITERALS:
            return f"ifNull({value} IN ({sql.literals(texts)}), 0)" if texts else "0"
        table = self.create(f"texts_{len(self.rows)}", f"(text String) {self.schema.merge_tree()}")
        self.send(table, [pa.record_batch({"text": texts})], {"text": "String"})
        self.schema.catch_up(table)
        return f"ifNull({value} IN (SELECT text FROM {self.schema.sql(table)}), 0)"

    def rename(self, table: str, role: str) -> str:
        if (name := self.name(role)) != table:
            self.schema.rename(table, name)
            self.rows[name] = self.rows.pop(table)
            self.uncounted.update([name] * (table in self.uncounted))
        return name

    def drop(self, *tables: str) -> None:
        self.schema.drop(*tables)
        for table in tables:
            del self.rows[table]

    def slice_count(self, select: str, rows: int) -> int:
        """Into how many slices that many of a query's rows must go, for each to fit in memory."""
        if rows <= max(_SAMPLE_ROWS, self.schema.client.memory // _AMPLE_ROW_BYTES):
            return 1
        sample = f"SELECT * FROM ({select}) LIMIT {_SAMPLE_ROWS}"
        width = self.schema.value(f"SELECT intDiv(sum(byteSize(*)), count() + 1) FROM ({sample})")
        need: int = rows * (_ROW_OVERHEAD + _ROW_COPIES * width)
        return math.ceil(need / self.schema.client.memory)

    def slices(self, select: str, by: Sequence[str], count: int) -> list[str]:
        """A query's rows as `count` subqueries. Rows that are equal `by` these columns share one.

        The rows are written out in the order of their slices, so each is read only once more.
        """
        if count == 1:
            return [f"({select})"]
        number = f"toUInt32(reinterpretAsUInt64({sql.row(by)}) % {count}) AS __dpone__slice"
        numbered = f"SELECT *, {number} FROM ({select})"
        table = self.select_into(f"slices_{len(self.rows)}", [numbered], "__dpone__slice")
        rows = f"SELECT * EXCEPT __dpone__slice FROM {self.schema.sql(table)}"
        return [f"({rows} WHERE __dpone__slice = {each})" for each in range(count)]

    def sliced(self, select: str, by: Sequence[str], rows: int) -> list[str]:
        """The `slices` of a query that gives at most that many `rows`."""
        return self.slices(select, by, self.slice_count(select, rows))

    def require_whole(self, *names: str) -> None:
        """Rows can vanish from a work table, as in a failover. By default, all are counted."""
        for name in names or self.rows:
            if name not in self.uncounted:
                self.require_rows(name, self.schema.count(name))

    def require_rows(self, name: str, visible: int) -> None:
        if visible != (due := self.rows[name]):
            here = self.schema.holding(name, "name")
            stored = self.schema.value(f"SELECT total_rows FROM system.tables WHERE {here}")
            raise self.miscount(visible, due, hidden=stored == due)

    def miscount(self, found: int, due: int, *, hidden: bool = False) -> DponeError:
        return failure(
            "DPONE_ROW_COUNT_MISMATCH",
            f"A work table of {self.schema.table(self.target)} has {found:,} rows where {due:,}"
            " are due, so nothing was published.",
            f"Exempt dpone's user from the row policies on {self.schema.name}."
            if hidden
            else "Run again. If it recurs, look for a server that restarts, a proxy that repeats"
            " requests or changes servers, or something else that writes to the target.",
            stage="publish",
            exit_code=Exit.LIVE,
            retryable=not hidden,
        )
