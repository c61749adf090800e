"""Reads a table, view, synonym or query with one generated SELECT."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from copy import copy
from dataclasses import replace
from functools import partial

import pyarrow as pa

from dpone.contracts.plan import QuerySource, TableSource
from dpone.contracts.predicates import is_row_local, names_in
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.key_store import KeyStore
from dpone.runtime.sources.log import LoggedTable, not_set_up
from dpone.runtime.sources.mssql import (
    batches,
    concealed,
    connection,
    dependencies,
    history,
    isolation,
    metadata,
    tracking,
    tsql,
)
from dpone.runtime.sources.mssql.session import SqlServerSession
from dpone.runtime.sources.mssql.types import ServerColumn
from dpone.runtime.sources.mssql.window import TIMES, condition
from dpone.runtime.sources.source import Changes, Column, Opener, Window

# Some drivers set a TEXTSIZE, at which the server cuts (max) values without a word. In a
# deadlock, the load gives way to the application.
_SETTINGS = "SET TEXTSIZE 2147483647; SET DEADLOCK_PRIORITY LOW; SET QUOTED_IDENTIFIER ON"
# Every transaction that holds a lower rowversion has ended. A read-only replica cannot know that
# of its primary's transactions, and Babelfish lacks the function.
_ROWVERSION = """
IF SERVERPROPERTY('Babelfish') IS NULL
  AND CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128)) = 'READ_WRITE'
SELECT CAST(MIN_ACTIVE_ROWVERSION() AS bigint)"""
_REPLACEMENTS = """
SUM(CAST(
  DATALENGTH({c}) - DATALENGTH(REPLACE(({c}) COLLATE Latin1_General_BIN2, NCHAR(65533), N''))
AS bigint)) / DATALENGTH(NCHAR(65533))"""


@contextmanager
def open_reader(
    source: TableSource | QuerySource, endpoint: Endpoint
) -> Iterator["SqlServerReader"]:
    with closing(SqlServerSession(endpoint)) as session:
        yield SqlServerReader(source, endpoint, session)


@contextmanager
def open_readers(endpoint: Endpoint) -> Iterator[Opener]:
    @contextmanager
    def opener(source: TableSource | QuerySource) -> Iterator[SqlServerReader]:
        yield SqlServerReader(source, endpoint, session)
        session.command("IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION")
        session.command("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")

    with closing(SqlServerSession(endpoint)) as session:
        yield opener


class SqlServerReader:
    def __init__(
        self, source: TableSource | QuerySource, endpoint: Endpoint, session: SqlServerSession
    ) -> None:
        self._source, self._session = source, session
        self._conditions = [f"({source.predicate}\n)"] if source.predicate else []
        session.command(_SETTINGS)
        fields = []
        if isinstance(source, TableSource):
            self._relation = tsql.Relation(tsql.table(source.table))
            session.works_on(str(source.table))
            with_masks = connection.switch(endpoint, "masked_values")
            fields = metadata.table_fields(session, source.table, with_masks=with_masks)
        else:
            self._relation = tsql.nested(source.sql)
            session.works_on(" or ".join(dict.fromkeys(tsql.sources(source.sql))) or "a table")
        tsql.tokens(source.predicate or "")  # Alone, its parentheses must match too.
        used = [tsql.name(f.name) for f in fields if self._loads(f.name) or f.name == source.cursor]
        self._reads = dependencies.trace(
            session, select(used or ["1"], self._relation, self._conditions)
        )
        isolation.refuse_hints(self._reads)
        self._reach = self._reads.reach
        self._is_table = bool(fields)
        fields = fields or metadata.query_fields(session, self._relation)
        self._fields = {field.name: field for field in fields}
        self._endpoint, self._level = endpoint, ""
        self._plain = self._relation, self._conditions  # As the pipeline has them.
        table = self._relation.source if self._is_table else None
        stored = session.query(history.STORAGE, table) if table and source.cursor else []
        self.history = history.SqlServerHistory(
            session, endpoint, self._reach, table, [each for (each,) in stored]
        )

    def cursor_shows_all(self) -> bool:
        """Whether no row can change without the cursor: a rowversion, and nothing but the table."""
        source, cursor = self._source, self._fields.get(self._source.cursor or "")
        if not (self._is_table and cursor and cursor.kind == "rowversion"):
            return False
        filtered = names_in(source.predicate, "mssql")
        unsteady = metadata.unsteady(self._session, self._relation.source)
        return is_row_local(source.predicate, "mssql") and not any(
            self._loads(name) or name.lower() in filtered for name in unsteady
        )

    def log(self, key: Sequence[str], store: KeyStore) -> tracking.TrackedTable:
        source, session = self._source, self._session
        assert isinstance(source, TableSource)
        wanted = LoggedTable(store.name, source.table, tuple(key))
        begun = tracking.require_set_up(session, self._endpoint, wanted, self._loads)
        self._begin()
        [(oldest, current)] = session.query(tracking.VERSIONS, self._relation.source)
        if oldest is None or current is None:
            raise not_set_up(source.table, "Change Tracking gives no version for it")
        changes = partial(self._changed_since, tsql.name(source.table.name), key)
        return tracking.TrackedTable(begun, int(oldest), int(current), changes)

    def describe(self, wanted: Mapping[str, str]) -> list[Column]:
        return [field.column() for field in self._fields.values()]

    def ceiling(self, cursor: Column) -> str | None:
        kind = self._fields[cursor.name].kind
        if kind in TIMES:
            local, utc = self._session.query(
                "SELECT CAST(SYSDATETIME() AS datetime2(6)), CAST(SYSUTCDATETIME() AS datetime2(6))"
            )[0]
            # A column without a zone may be on either clock, and the earlier is safe for both.
            now = utc if kind == "datetimeoffset" else min(local, utc)
            return f"{now:%Y-%m-%d}" if kind == "date" else f"{now:%Y-%m-%d %H:%M:%S}"
        # Each database has a counter of its own.
        if kind == "rowversion" and self._reach == dependencies.Reach.THIS_DATABASE:
            rows = self._session.query(_ROWVERSION)
            return str(rows[0][0] % 2**64 - 1) if rows else None
        return None

    def estimate(self) -> int | None:
        if isinstance(self._source, TableSource):
            return metadata.estimated_rows(self._session, self._source.table)
        return None

    def read(self, columns: Sequence[Column], window: Window | None) -> Iterator[pa.RecordBatch]:
        fields = [self._fields[column.name] for column in columns]
        texts = [field for field in fields if field.rule.free_text]
        replaced: Counter[ServerColumn] = Counter()
        plain = select([tsql.name(field.name) for field in fields], *self._plain)
        concealed.refuse(self._session, self._endpoint, plain, self._reads, self._is_table)
        # Two statements make one read only if no row can change between them.
        divisible = self._begin() != "READ COMMITTED" and self._is_table
        for part, conditions in by_size(fields) if divisible else [(fields, [])]:
            values = [field.select(tsql.name(field.name)) for field in part]
            for batch in self._session.stream(self._select(values, window, *conditions), part):
                replaced.update({field: batches.replacements(batch[field.name]) for field in texts})
                yield batch
        if suspects := +replaced:
            self._check_text(suspects, window)

    def count(self, window: Window | None) -> int:
        self._begin()
        return int(self._session.query(self._select(["COUNT_BIG(*)"], window))[0][0])

    def digest(self, columns: Sequence[Column], window: Window) -> int:
        """CHECKSUM of the values themselves would miss a change of case, or of a decimal point."""
        self._begin()
        texts = (self._fields[column.name].as_text(tsql.name(column.name)) for column in columns)
        row = " + ".join(f"ISNULL({text} + N',', N';')" for text in texts)
        total = f"SUM(CAST(CHECKSUM(HASHBYTES('MD5', {row})) AS bigint))"
        return int(self._session.query(self._select([total], window))[0][0] or 0)

    def _loads(self, name: str) -> bool:
        source = self._source
        return name in (source.columns or [name]) and name not in source.exclude_columns

    def _changed_since(self, table: str, key: Sequence[str], version: int) -> Changes:
        listed = tracking.CHANGES.format(table=self._relation.source, version=version)
        listed += " AS dpone_changed"
        same = " AND ".join(f"dpone_changed.{c} = {table}.{c}" for c in map(tsql.name, key))
        rows, keys = copy(self), copy(self)
        rows._conditions = [*self._conditions, f"EXISTS (SELECT 1 FROM {listed} WHERE {same})"]
        keys._relation, keys._conditions = tsql.Relation(listed), []
        return Changes(rows, keys)

    def _begin(self) -> str:
        """As late as can be, so that the snapshot holds every row below the ceiling."""
        if not self._level:
            isolation.refuse_unseen(self._endpoint, self._reads)
            self._level = isolation.level(self._session, self._endpoint, self._reach, self.estimate)
            self._session.command(f"SET TRANSACTION ISOLATION LEVEL {self._level}")
            self._session.command("BEGIN TRANSACTION")
        return self._level

    def _select(self, values: Sequence[str], window: Window | None, *conditions: str) -> str:
        within = [condition(self._fields[window.cursor.name], window)] if window else []
        return select(values, self._relation, [*self._conditions, *within, *conditions])

    def _check_text(self, received: Mapping[ServerColumn, int], window: Window | None) -> None:
        """Any U+FFFD beyond those that the server holds was put there by the driver."""
        sums = [_REPLACEMENTS.format(c=field.select(tsql.name(field.name))) for field in received]
        stored = self._session.query(self._select(sums, window))[0]
        if broken := [f for f, n in zip(received, stored, strict=True) if received[f] > (n or 0)]:
            raise batches.broken_text(broken)


def select(values: Sequence[str], relation: tsql.Relation, conditions: Sequence[str]) -> str:
    where = f"\nWHERE {' AND '.join(conditions)}" if conditions else ""
    statement = f"SELECT {', '.join(values)}\nFROM {relation.source}{where}"
    return f"{relation.before}{statement}\n{relation.after}".rstrip()


def by_size(fields: list[ServerColumn]) -> list[tuple[list[ServerColumn], list[str]]]:
    """The rows whose (max) values are all short, and then the rest, each with its condition.

    One (max) column makes the driver fetch row by row, at five times the cost.
    """
    long = [tsql.name(field.name) for field in fields if field.unbounded]
    size = min(4000, 16000 // (len(long) or 1))
    bounded = [field.cut(size) for field in fields]
    if not long or any(field.unbounded for field in bounded):
        return [(fields, [])]
    short = " AND ".join(f"ISNULL(DATALENGTH({name}), 0) <= {size}" for name in long)
    large = [replace(field, usual_bytes=1 << 21) for field in fields]
    return [(bounded, [short]), (large, [f"NOT ({short})"])]
