"""ClickHouse as a source: a SELECT that the target's server runs, or rows from another server."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace

import pyarrow as pa

from dpone.contracts.errors import Exit, failure
from dpone.contracts.plan import QuerySource, Table, TableSource
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.client import ClickHouseError, Client
from dpone.runtime.clickhouse.connect import connect
from dpone.runtime.clickhouse.server import one_line
from dpone.runtime.clickhouse.types import Type, parse
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.changes import ROW_INTERVAL
from dpone.runtime.sources.joined_names import plain_names
from dpone.runtime.sources.source import CatalogueTable, Column, Reader, Window

SUPPORTS = ("query", "predicate")

_UNKNOWN_TABLE_OR_DATABASE = (60, 81)
_SENT_AS_IS = re.compile(r"U?Int(8|16|32|64)|Float(32|64)|String")
# Text does not say which type each of these values has, so it cannot carry them exactly.
_SELF_DESCRIBING = re.compile(r"\b(JSON|Dynamic|Variant)\b")
_ZONED = re.compile(r"\bDateTime(?:(64\(\d)(?:, '[^']+')?\)|\('[^']+'\)|\b)")


@dataclass(frozen=True)
class ClickHouseReader:
    source: TableSource | QuerySource
    client: Client
    # The columns of a query that `describe` has given other names, and then all the others too.
    _aliased: list[str] = field(default_factory=list, init=False, compare=False)

    def is_on(self, endpoint: Endpoint) -> bool:
        """Whether a session at `endpoint` reads the same tables with the same rights."""
        ours = self.client.endpoint
        return replace(ours, name=endpoint.name, cluster=endpoint.cluster) == endpoint

    def select(self, values: str, window: Window | None) -> str:
        conditions = [f"({self.source.predicate}\n)"] if self.source.predicate else []
        if window:
            conditions.append(within(window, parse(window.cursor.type or "")))
        where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
        if isinstance(self.source, TableSource):
            return f"SELECT {values} FROM {sql.table(self.source.table)}{where}"
        # The line break ends a comment on the query's last line.
        rows = f"({self.source.sql}\n)"
        if self._aliased:
            rows = f"(SELECT {', '.join(self._aliased)} FROM {rows})"
        return f"SELECT {values} FROM {rows}{where}"

    def describe(self, wanted: Mapping[str, str]) -> Sequence[Column]:
        source = self.source
        named = {source.cursor, *source.exclude_columns, *(source.columns or ())}
        columns = self._describe(
            self.select("*", None) if source.sql is None else f"SELECT * FROM ({source.sql}\n)"
        )
        # It moves on in rows that are otherwise the same, which a `*` would bring as new ones.
        if ROW_INTERVAL not in named and ROW_INTERVAL not in f"{source.sql} {source.predicate}":
            columns = [c for c in columns if c.name.rpartition(".")[2] != ROW_INTERVAL]
        if source.sql is None:
            return columns

        def stays(name: str) -> bool:
            """A name that the target or the pipeline already has."""
            return name in wanted or name in named or sql.name(name) in (source.predicate or "")

        names = [column.name for column in columns]
        plain = plain_names(source.sql, names, stays)
        aliased = (f"{sql.name(name)} AS {sql.name(plain.get(name, name))}" for name in names)
        self._aliased[:] = aliased if plain else ()
        return [replace(column, name=plain.get(column.name, column.name)) for column in columns]

    def _describe(self, select: str) -> list[Column]:
        try:
            described = self.client.query(f"DESCRIBE ({select})")
        except ClickHouseError as error:
            if error.number not in _UNKNOWN_TABLE_OR_DATABASE:
                raise
            fix = "Correct the name, or load that table first."
            raise failure(
                "DPONE_SOURCE_TABLE_MISSING", str(error), fix, stage="source", exit_code=Exit.LIVE
            ) from None
        return [Column(name, _storable(one_line(of)), one_line(of)) for name, of, *_ in described]

    def ceiling(self, cursor: Column) -> str | None:
        if not parse(cursor.type or "").temporal:
            return None
        return str(self.client.query("SELECT toString(now(), 'UTC')")[0][0])

    def estimate(self) -> int | None:
        return None

    def read(self, columns: Sequence[Column], window: Window | None) -> Iterator[pa.RecordBatch]:
        types = [parse(column.type or "") for column in columns]
        values = ", ".join(_sent(sql.name(c.name), t) for c, t in zip(columns, types, strict=True))
        for batch in self.client.stream(self.select(values, window)):
            arrays = [
                array.cast(pa.large_string()) if t.temporal or t.family == "decimal" else array
                for array, t in zip(batch.columns, types, strict=True)
            ]
            yield pa.record_batch(arrays, names=[column.name for column in columns])

    def count(self, window: Window | None) -> int | None:
        return int(self.client.query(self.select("count()", window))[0][0])

    def digest(self, columns: Sequence[Column], window: Window) -> int:
        total = f"sum(reinterpretAsUInt64({sql.row(column.name for column in columns)}))"
        return int(self.client.query(self.select(total, window))[0][0])


def portable(column: Column) -> Column:
    """The column as it can travel to another server."""
    of = parse(column.type or "")
    if of.family != "composite":
        return column
    return replace(column, type=None if _SELF_DESCRIBING.search(of.text) else _in_utc(of))


def within(window: Window, of: Type, zone: str = "UTC", *, nulls: bool = True) -> str:
    """The condition for a window, on a cursor of this type whose bounds are times in `zone`."""

    def bound(text: str) -> str:
        if zone != "UTC":
            # It may be in the hour that the zone skips, so times are compared as they are shown.
            return sql.literal(text)
        if of.family == "datetime":
            return f"toDateTime64({sql.literal(text)}, 0, 'UTC')"
        return f"CAST({sql.literal(text)}, {sql.literal('Date32' if of.temporal else of.base)})"

    cursor = sql.name(window.cursor.name)
    if zone != "UTC":
        cursor = f"toString({cursor})"
    until = f" AND {cursor} < {bound(window.until)}" if window.until else ""
    return f"({cursor} >= {bound(window.since)}{until}{f' OR {cursor} IS NULL' * nulls})"


@contextmanager
def open_reader(
    source: TableSource | QuerySource, endpoint: Endpoint
) -> Iterator[ClickHouseReader]:
    with closing(connect(endpoint, readonly=True)) as client:
        yield ClickHouseReader(source, client)


def execute(statements: Sequence[str], endpoint: Endpoint) -> None:
    with closing(connect(endpoint)) as client:
        for statement in statements:
            client.command(statement)


def catalogue(schema: str, endpoint: Endpoint) -> Sequence[CatalogueTable]:
    here = f"database = {sql.literal(schema)}"
    with closing(connect(endpoint, readonly=True)) as client:
        sizes = dict(client.query(f"SELECT name, total_rows FROM system.tables WHERE {here}"))
        rows = client.query(
            f"SELECT table, groupArray(name), groupArray(type) FROM system.columns WHERE {here}"
            " AND default_kind IN ('', 'DEFAULT') AND NOT startsWith(table, '__dpone_')"
            " AND NOT startsWith(table, '.inner') GROUP BY table ORDER BY table"
        )
    # ClickHouse's primary keys are not unique, so none is offered as a key.
    return [
        CatalogueTable(
            Table(schema_name=schema, name=table),
            tuple(Column(n, t, t) for n, t in zip(names, types, strict=True)),
            (),
            sizes.get(table),
        )
        for table, names, types in rows
    ]


def _storable(text: str) -> str:
    """A query can give types that a table refuses: that of a bare NULL, or few distinct numbers."""
    of = parse(text.replace("(Nothing)", "(String)"))
    if of.temporal or of.exact_number or of.family == "float" or of.name == "Bool":
        return f"Nullable({of.base})" if of.nullable else of.base
    return of.text


def _sent(value: str, of: Type) -> str:
    if of.family == "composite":
        return f"toString(CAST({value}, {sql.literal(_in_utc(of))}))"
    if of.family == "datetime":
        value = f"toString({value}, 'UTC')"
    sent = of.base if _SENT_AS_IS.fullmatch(of.base) else "String"
    if of.name == "FixedString":
        # A cast to String would drop its trailing NULs.
        value = f"concat({value}, '')"
    return f"CAST({value}, 'Nullable({sent})')"


def _in_utc(of: Type) -> str:
    """In any other zone, the text of a time can be ambiguous."""
    return _ZONED.sub(lambda m: f"DateTime{m[1]}, 'UTC')" if m[1] else "DateTime('UTC')", of.text)


def select_of(reader: Reader, columns: Sequence[str]) -> str:
    """The SELECT behind a reader of ClickHouse SQL."""
    assert isinstance(reader, ClickHouseReader)
    return reader.select(sql.names(columns), None)
