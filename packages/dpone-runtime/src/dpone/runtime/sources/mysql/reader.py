"""Reads a table, a view or a SELECT from one read-only snapshot."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from decimal import Decimal
from functools import partial

import pyarrow as pa

from dpone.contracts.errors import DponeError
from dpone.contracts.plan import QuerySource, TableSource
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.key_store import KeyStore
from dpone.runtime.sources.mysql.errors import classified, refusal
from dpone.runtime.sources.mysql.history import MySqlHistory, writers
from dpone.runtime.sources.mysql.log import MySqlLog, open_log
from dpone.runtime.sources.mysql.session import MySqlSession, connect
from dpone.runtime.sources.mysql.tables import Relation, missing_table, relations
from dpone.runtime.sources.mysql.types import TIMES, Attribute, column, of_result, quoted, selected
from dpone.runtime.sources.source import Column, DatabaseSource, Opener, Reader, Window

# Nothing says which clock wrote a time without a zone, so the earlier of the two is the safe one.
_EARLIER_CLOCK = "LEAST(NOW(), CONVERT_TZ(NOW(), '+00:00', @@global.time_zone))"
_BEGIN = "START TRANSACTION READ ONLY"
_CEILINGS = {"timestamp": "NOW()", "datetime": _EARLIER_CLOCK, "date": f"DATE({_EARLIER_CLOCK})"}


@contextmanager
def open_reader(source: DatabaseSource, endpoint: Endpoint) -> Iterator[Reader]:
    with connect(endpoint) as session:
        yield MySqlReader(session, source)


@contextmanager
def open_readers(endpoint: Endpoint) -> Iterator[Opener]:
    with connect(endpoint) as session:
        yield partial(_in_turn, session)


@contextmanager
def _in_turn(session: MySqlSession, source: DatabaseSource) -> Iterator[Reader]:
    yield MySqlReader(session, source)
    session.rows("ROLLBACK AND NO CHAIN NO RELEASE")


def first_rows(source: DatabaseSource, columns: Sequence[Column], rows: int) -> QuerySource:
    names = ", ".join(quoted(each.name) for each in columns)
    return QuerySource(
        connection=source.connection, sql=f"SELECT {names} {_from(source)} LIMIT {rows}"
    )


def _from(source: DatabaseSource, *conditions: str) -> str:
    """FROM and WHERE. A line break follows users' SQL, which may end in a comment."""
    if isinstance(source, TableSource):
        relation = quoted(source.table.schema_name, source.table.name)
    else:
        relation = f"({source.sql}\n) AS `source`"
    where = " AND ".join(f"({each}\n)" for each in (source.predicate, *conditions) if each)
    return f"FROM {relation} WHERE {where or 'TRUE'}"


class MySqlReader:
    """InnoDB takes the snapshot at the first read, by when the tables are locked against DDL.

    A snapshot from before those locks could show a table that was swapped in as half filled.
    """

    def __init__(self, session: MySqlSession, source: DatabaseSource) -> None:
        self._session, self._source, self._has_read = session, source, False
        session.watch.subject = str(source.table or "a table of the query")
        at_work = writers(session) if source.cursor else {}
        self._parts: Sequence[str] = [""]  # The conditions of the statements that make up a read.
        session.rows(_BEGIN)
        self._relation = self._lock_table(source) if isinstance(source, TableSource) else None
        attributes = self._relation.attributes if self._relation else self._lock_query()
        self._attributes = {each.name: each for each in attributes}
        self.lacks_snapshot = bool(self._relation and not self._relation.has_snapshots)
        self.history = MySqlHistory(session, self._relation, at_work)

    def log(self, key: Sequence[str], store: KeyStore) -> MySqlLog:
        assert self._relation
        return open_log(
            self._session, self._relation, key, store, self._begin_again, self._narrowed
        )

    def describe(self, wanted: Mapping[str, str]) -> Sequence[Column]:
        # A cursor keeps its own type, by which its values are ordered.
        wanted = {name: type_ for name, type_ in wanted.items() if name != self._source.cursor}
        return [column(each, wanted.get(name)) for name, each in self._attributes.items()]

    def ceiling(self, cursor: Column) -> str | None:
        clock = _CEILINGS.get(self._attributes[cursor.name].base)
        return clock and str(self._session.rows(f"SELECT {clock}")[0][0])

    def estimate(self) -> int | None:
        return self._relation.rows if self._relation else None

    def read(self, columns: Sequence[Column], window: Window | None) -> Iterator[pa.RecordBatch]:
        names = [each.name for each in columns]
        values = ", ".join(selected(self._attributes[name]) for name in names)
        times = [at for at, name in enumerate(names) if self._attributes[name].base in TIMES]
        self._has_read = True
        with classified(self._session.endpoint):
            for part in self._parts:
                select = f"SELECT {values} {self._rows(window, part)}"
                for arrays in self._session.connection.stream(select):
                    for at in times:
                        arrays[at] = arrays[at].view(pa.string())
                    yield pa.RecordBatch.from_arrays(arrays, names)

    def count(self, window: Window | None) -> int | None:
        # MyISAM holds a table still for one statement, so a later one counts another moment.
        if self._has_read and self.lacks_snapshot:
            return None
        counts = (f"SELECT COUNT(*) {self._rows(window, part)}" for part in self._parts)
        return sum(self._session.rows(select)[0][0] for select in counts)

    def digest(self, columns: Sequence[Column], window: Window) -> int:
        """As text, a FLOAT would have only six digits."""
        values = (
            quoted(c.name) + " + 0e0" * (self._attributes[c.name].base == "float") for c in columns
        )
        row = ", ".join(f"IFNULL(CRC32(CAST({value} AS BINARY)), -1)" for value in values)
        total = f"SUM(CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {row}), 256), 15), 16, 10) AS UNSIGNED))"
        return int(self._session.rows(f"SELECT {total} {self._rows(window, '')}")[0][0] or 0)

    def _narrowed(self, parts: Sequence[str]) -> Reader:
        reader = copy(self)
        reader._parts = parts
        return reader

    def _begin_again(self) -> None:
        """Take a new snapshot now. The table is free for a moment, in which DDL may change it."""
        assert isinstance(self._source, TableSource) and self._relation
        self._session.rows(_BEGIN)
        found, table = self._lock_table(self._source), self._source.table
        if replace(found, rows=self._relation.rows) != self._relation:
            said, endpoint = f"{table} was altered as it was opened", self._session.endpoint
            raise refusal(endpoint, "DPONE_SOURCE_BUSY", said, "Run again.", retryable=True)
        self._session.rows(f"SELECT 1 FROM {quoted(table.schema_name, table.name)} LIMIT 1")

    def _lock_table(self, source: TableSource) -> Relation:
        found = partial(relations, self._session, source.table.schema_name, source.table.name)
        try:
            self._session.rows(f"SELECT 1 {_from(source)} LIMIT 0")
        except DponeError as error:
            # It may also be the predicate that names a missing table.
            if error.code != "DPONE_SOURCE_TABLE_MISSING" or found():
                raise
        else:
            for relation in found():
                return relation
        raise missing_table(self._session, source.table)

    def _lock_query(self) -> Sequence[Attribute]:
        self._session.rows(f"SELECT * {_from(self._source)} LIMIT 0")
        found = {field.name: of_result(field) for field in self._session.connection.fields}
        if texts := [name for name, each in found.items() if each.base == "text"]:
            asked = ", ".join(f"COLLATION(MIN({quoted(name)}))" for name in texts)
            [collations] = self._session.rows(f"SELECT {asked} {_from(self._source, 'FALSE')}")
            for name, collation in zip(texts, collations, strict=True):
                if collation != "binary":
                    found[name] = replace(found[name], collation=collation)
        return list(found.values())

    def _rows(self, window: Window | None, part: str) -> str:
        if not window:
            return _from(self._source, part)
        cursor = quoted(window.cursor.name)

        def literal(bound: str) -> str:
            if self._attributes[window.cursor.name].base in _CEILINGS:
                return str(self._session.connection.escape(bound))
            return f"{Decimal(bound):f}"  # A quoted number would be compared as a double.

        below = "" if window.until is None else f" AND {cursor} < {literal(window.until)}"
        return _from(
            self._source, part, f"{cursor} >= {literal(window.since)}{below} OR {cursor} IS NULL"
        )
