"""Reads a table, a view or a SELECT from one read-only snapshot."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
from psycopg import Cursor, sql

from dpone.contracts.errors import Exit, failure
from dpone.contracts.plan import QuerySource, TableSource
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.key_store import KeyStore
from dpone.runtime.sources.log import LoggedTable
from dpone.runtime.sources.postgres.copy import Copier
from dpone.runtime.sources.postgres.errors import classified
from dpone.runtime.sources.postgres.history import PostgresHistory, writers
from dpone.runtime.sources.postgres.log import PostgresLog, copy_log
from dpone.runtime.sources.postgres.publication import require_set_up
from dpone.runtime.sources.postgres.ranges import open_ranges, read_ranges
from dpone.runtime.sources.postgres.session import Connection, begin, connect
from dpone.runtime.sources.postgres.tables import Declared, attributes, look_up, loosely_compared
from dpone.runtime.sources.postgres.types import Attribute, CopyColumn, field
from dpone.runtime.sources.postgres.version_scan import VersionScan
from dpone.runtime.sources.source import Changes, Column, Opener, Reader, Window

_ATTEMPTS = 3
# A table that was truncated, rewritten or swapped between our snapshot and our lock on it looks
# empty to that snapshot. pg_class shows it as of the snapshot, and the functions as it is now.
_REPLACED = """
SELECT FROM pg_locks l LEFT JOIN pg_class c ON c.oid = l.relation
WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation' AND (
  c.oid IS NULL
  OR c.relfilenode NOT IN (0, coalesce(pg_relation_filenode(c.oid), 0))
  OR quote_ident(c.relname) <> (pg_identify_object(c.tableoid, c.oid, 0)).name)
"""
# Nothing says which clock wrote a time without a zone, so the earlier of the two is the safe one.
_EARLIER_CLOCK = "least(now() AT TIME ZONE 'UTC', now() AT TIME ZONE {zone})"
_CEILINGS = {
    "timestamptz": "to_char(now(), 'YYYY-MM-DD HH24:MI:SS')",
    "timestamp": f"to_char({_EARLIER_CLOCK}, 'YYYY-MM-DD HH24:MI:SS')",
    "date": f"to_char({_EARLIER_CLOCK}, 'YYYY-MM-DD')",
}


@contextmanager
def open_reader(source: TableSource | QuerySource, endpoint: Endpoint) -> Iterator[Reader]:
    with connect(endpoint) as connection, ExitStack() as reading:
        with classified(endpoint):
            reader = _Reader(source, endpoint, connection, reading)
        yield reader


@contextmanager
def open_readers(endpoint: Endpoint) -> Iterator[Opener]:
    @contextmanager
    def opener(source: TableSource | QuerySource) -> Iterator[Reader]:
        with classified(endpoint):
            with ExitStack() as reading:
                yield _Reader(source, endpoint, connection, reading)
            connection.execute("ROLLBACK")

    with connect(endpoint) as connection:
        yield opener


def first_rows(
    source: TableSource | QuerySource, columns: Sequence[Column], rows: int
) -> QuerySource:
    """Without a LIMIT, PostgreSQL would send megabytes before the first batch was full."""
    names = ", ".join(sql.Identifier(column.name).as_string() for column in columns)
    rest = f"FROM {_relation(source)} WHERE ({source.predicate or 'true'}\n) LIMIT {rows}"
    return QuerySource(connection=source.connection, sql=f"SELECT {names} {rest}")


def _relation(source: TableSource | QuerySource) -> str:
    return _name(source) if isinstance(source, TableSource) else f"({source.sql}\n) AS source"


def _base_type(column: Attribute) -> str:
    """A deleted key need not meet the checks that its domain has now."""
    plain = column.base not in (None, "citext") and not column.dimensions
    return f'pg_catalog."{column.base}"' if plain else column.source_type


def _name(source: TableSource) -> str:
    return sql.Identifier(source.table.schema_name, source.table.name).as_string()


class _Reader:
    def __init__(
        self,
        source: TableSource | QuerySource,
        endpoint: Endpoint,
        connection: Connection,
        reading: ExitStack,
    ) -> None:
        self._source, self._endpoint = source, endpoint
        self._connection, self._copier, self._reading = connection, Copier(connection), reading
        self._conditions = [source.predicate] if source.predicate else []
        self._by_index = False
        self._scan: VersionScan | None = None
        self._counted_by: VersionScan | None = None
        reading.callback(self._copier.stop)
        connection.subject = (
            str(source.table) if isinstance(source, TableSource) else "a table of the query"
        )
        for _ in range(_ATTEMPTS):
            self._writers = writers(connection, endpoint) if source.cursor else {}
            self._zone = begin(connection, endpoint)
            declared, self._estimate = self._lock()
            if connection.execute(_REPLACED).rowcount == 0:
                self._attributes = {found.name: found for found in attributes(connection, declared)}
                return
            connection.execute("ROLLBACK")
        raise failure(
            "DPONE_SOURCE_BUSY",
            f"On PostgreSQL connection {endpoint.name!r}, the source was truncated or replaced"
            f" while it was being opened, {_ATTEMPTS} times in a row.",
            "Run again when the job that rewrites it has ended.",
            stage="source",
            exit_code=Exit.LIVE,
            retryable=True,
        )

    @cached_property
    def history(self) -> PostgresHistory:
        def query(statement: str, values: Mapping[str, Any] | None) -> list[tuple[Any, ...]]:
            with classified(self._endpoint):
                return self._connection.execute(statement, values).fetchall()

        table = _name(self._source) if isinstance(self._source, TableSource) else None
        return PostgresHistory(query, table, self._scanning, self._writers)

    def log(self, key: Sequence[str], store: KeyStore) -> PostgresLog:
        assert isinstance(self._source, TableSource)
        wanted = LoggedTable(store.name, self._source.table, tuple(key))
        with classified(self._endpoint):
            setup = require_set_up(self._connection, wanted)
            horizon, store = copy_log(self._endpoint, self.history.server, store)
        changes = partial(self._with_keys, key)
        return PostgresLog(self.history, store, key, setup, horizon, self._estimate, changes)

    def describe(self, wanted: Mapping[str, str]) -> Sequence[Column]:
        # A cursor keeps its own type, by which its values are ordered.
        wanted = {name: type_ for name, type_ in wanted.items() if name != self._source.cursor}
        loose = set()
        if isinstance(self._source, TableSource):
            with classified(self._endpoint):
                loose = loosely_compared(self._connection, _name(self._source))
        columns = []
        for name, found in self._attributes.items():
            column = field(found, wanted.get(name)).column
            if name in loose:
                column = replace(column, ignores=("case", "accents"))
            columns.append(replace(column, ignores=("case",)) if found.base == "citext" else column)
        return columns

    def ceiling(self, cursor: Column) -> str | None:
        clock = _CEILINGS.get(self._attributes[cursor.name].base or "")
        return clock and self._value(f"SELECT {clock.format(zone=sql.quote(self._zone))}")

    def estimate(self) -> int | None:
        return self._estimate

    def read(self, columns: Sequence[Column], window: Window | None) -> Iterator[pa.RecordBatch]:
        fields = [field(self._attributes[column.name], column.type) for column in columns]
        source, rows, ranges = self._source, self._rows(window), {}
        with classified(self._endpoint), self._reading.enter_context(ExitStack()) as stack:
            if self._scan and not window:
                yield from self._scan.batches(fields, rows, stack)
                return
            # A window is found through its cursor's index, which every range would scan again.
            if isinstance(source, TableSource) and not (window or self._by_index):
                ranges = open_ranges(self._connection, self._endpoint, _name(source), rows, stack)
            yield from read_ranges(ranges, fields) if ranges else self._copier.batches(fields, rows)

    def count(self, window: Window | None) -> int | None:
        if self._counted_by and self._counted_by.total and not window:
            return self._counted_by.total
        return int(self._value(f"SELECT count(*) {self._rows(window)}"))

    def digest(self, columns: Sequence[Column], window: Window) -> int:
        row = ", ".join(sql.Identifier(column.name).as_string() for column in columns)
        total = f"sum(hashtextextended(ROW({row})::text, 0))"
        return int(self._value(f"SELECT {total} {self._rows(window)}") or 0)

    def _scanning(self, storage: list[str], known: str, changed: str) -> Changes:
        rows, whole = self._narrowed(f"{known} AND ({changed})"), self._narrowed(known)
        if isinstance(source := self._source, TableSource) and not source.predicate:
            rows._scan = whole._counted_by = VersionScan(
                self._connection, self._copier, self._endpoint, _name(source), storage
            )
        return Changes(rows, whole=whole)

    def _narrowed(self, condition: str) -> "_Reader":
        reader = copy(self)
        reader._conditions = [*self._conditions, condition]
        return reader

    def _with_keys(self, key: Sequence[str], listed: str) -> Changes:
        """`listed` is a JSON array of keys, each an object with its columns' texts."""
        names = {name: sql.Identifier(name).as_string() for name in key}
        typed = ", ".join(
            f"{q}::{_base_type(self._attributes[n])} AS {q}" for n, q in names.items()
        )
        texts = ", ".join(f"{name} text" for name in names.values())
        select = f"SELECT {typed} FROM json_to_recordset({sql.quote(listed)}) AS k({texts})"
        rows, keys = self._narrowed(f"({', '.join(names.values())}) IN ({select})"), copy(self)
        rows._by_index, keys._conditions = True, []
        keys._source = QuerySource(connection=self._source.connection, sql=select)
        return Changes(rows, keys)

    def key_blocks(self, column: str) -> Iterator[pa.RecordBatch]:
        key = f"SELECT {sql.Identifier(column).as_string()}::int8 AS key {self._rows(None)}"
        # The empty branch hides the statistics, by which the planner expects a group for each row.
        rest = f"FROM ({key} UNION ALL {key} AND false) keys GROUP BY 1"
        fields = [
            CopyColumn(Column(name, "Int64", "bigint"), select, "int8", 0)
            for name, select in (
                ("first", "key & -64"),
                ("bits", "bit_or(1::int8 << (key & 63)::int)"),
            )
        ]
        with classified(self._endpoint):
            yield from self._copier.batches(fields, rest)

    def _lock(self) -> tuple[Sequence[Declared], int | None]:
        """Take the snapshot and the locks that keep its tables as they are; find the columns."""
        if isinstance(self._source, TableSource):
            found = look_up(self._connection, self._source.table, self._endpoint)
            self._run(f"SELECT {self._rows(None)} LIMIT 0")
            return found
        cursor = self._run(f"SELECT * {self._rows(None)} LIMIT 0")
        result, names = cursor.pgresult, [column.name for column in cursor.description or ()]
        assert result is not None
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise failure(
                "DPONE_SOURCE_DUPLICATE_COLUMN",
                f"The query gives more than one column named {repeated[0]!r}.",
                "Give each column a name of its own with AS.",
                stage="source",
            )
        return [
            (name, result.ftype(i), result.fmod(i), 0, True) for i, name in enumerate(names)
        ], None

    def _rows(self, window: Window | None) -> str:
        """FROM and WHERE. A line break follows users' SQL, which may end in a comment."""
        source, conditions = self._source, list(self._conditions)
        if window:
            cursor = sql.Identifier(window.cursor.name).as_string()
            if self._attributes[window.cursor.name].base == "money":
                cursor += "::numeric"  # The locale decides how money is read from text.
            # An untyped literal is read as the cursor's own type: exactly, and fit for its index.
            end = f"OR {cursor} IS NULL"
            if window.until is not None:
                end = f"AND {cursor} < {sql.quote(window.until)} {end}"
            conditions.append(f"{cursor} >= {sql.quote(window.since)} {end}")
        where = " AND ".join(f"({condition}\n)" for condition in conditions)
        return f"FROM {_relation(source)} WHERE {where or 'true'}"

    def _run(self, statement: str) -> Cursor[tuple[Any, ...]]:
        # Asking for a binary result makes the server refuse text that holds a second statement.
        return self._connection.execute(statement, binary=True)

    def _value(self, statement: str) -> Any:
        with classified(self._endpoint):
            return self._run(statement).fetchall()[0][0]
