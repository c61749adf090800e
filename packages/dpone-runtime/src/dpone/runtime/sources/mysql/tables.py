"""The catalogue: tables, their keys, and their columns."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from dpone.contracts.errors import DponeError
from dpone.contracts.plan import Table
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.mysql.errors import refusal
from dpone.runtime.sources.mysql.session import MySqlSession, connect
from dpone.runtime.sources.mysql.types import Attribute, column
from dpone.runtime.sources.mysql.wire import Row
from dpone.runtime.sources.source import CatalogueTable

_TABLES = """
SELECT TABLE_NAME, TABLE_SCHEMA, ENGINE, TABLE_ROWS, CAST(CREATE_TIME AS CHAR), CREATE_OPTIONS
FROM information_schema.TABLES WHERE {} AND TABLE_TYPE <> 'SEQUENCE'
"""
_COLUMNS = """
SELECT TABLE_NAME, COLUMN_NAME, COLUMN_TYPE, IS_NULLABLE, COLLATION_NAME, GENERATION_EXPRESSION
FROM information_schema.COLUMNS WHERE {} ORDER BY ORDINAL_POSITION
"""
_KEYS = """
SELECT TABLE_NAME, COLUMN_NAME FROM information_schema.STATISTICS
WHERE {} AND INDEX_NAME = 'PRIMARY' ORDER BY SEQ_IN_INDEX
"""


@dataclass(frozen=True)
class Relation:
    """A table or, with no `engine`, a view. Its name is in the server's own spelling."""

    table: Table
    engine: str | None
    rows: int | None
    created: str | None
    partitioned: bool
    attributes: tuple[Attribute, ...]

    @property
    def has_snapshots(self) -> bool:
        return self.engine in (None, "InnoDB", "ROCKSDB")


def catalogue(schema: str, endpoint: Endpoint) -> Sequence[CatalogueTable]:
    with connect(endpoint) as session:
        found, keys = relations(session, schema), _by_table(session, _KEYS, schema, None)
        if not found:
            schemas = [name for (name,) in session.rows("SHOW DATABASES")]
            if schema not in schemas:
                raise _missing("database", schema, schemas, endpoint)
    return [
        CatalogueTable(
            each.table,
            tuple(map(column, each.attributes)),
            tuple(name for (name,) in keys[each.table.name]),
            each.rows,
        )
        for each in found
    ]


def relations(session: MySqlSession, schema: str, name: str | None = None) -> list[Relation]:
    """Those of a database that the user has a right on, or the one with that `name`."""
    columns = _by_table(session, _COLUMNS, schema, name)
    return [
        Relation(
            Table(schema_name=database, name=table),
            engine,
            rows,
            created,
            "partitioned" in (options or ""),
            tuple(
                # A view's NOT NULL is the server's guess, and is not always right.
                Attribute(_text(called), _text(declared), null == "YES" or not engine, *rest)
                for called, declared, null, *rest in columns[table]
            ),
        )
        for table, [(database, engine, rows, created, options)] in sorted(
            _by_table(session, _TABLES, schema, name).items()
        )
    ]


def primary_key(session: MySqlSession, table: Table) -> list[str]:
    return [
        name for (name,) in _by_table(session, _KEYS, table.schema_name, table.name)[table.name]
    ]


def missing_table(session: MySqlSession, table: Table) -> DponeError:
    names = session.rows("SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES")
    return _missing("table", str(table), [".".join(name) for name in names], session.endpoint)


def _by_table(
    session: MySqlSession, select: str, schema: str, name: str | None
) -> dict[str, list[Row]]:
    # Given both names as constants, the server opens that one table and not all.
    where = "TABLE_SCHEMA = %s" + " AND TABLE_NAME = %s" * (name is not None)
    found = defaultdict(list)
    for table, *rest in session.rows(select.format(where), schema, *filter(None, [name])):
        found[table].append(tuple(rest))
    return found


def _text(value: str | bytes) -> str:
    """Some releases of MySQL 8 give parts of the catalogue as bytes."""
    return value.decode() if isinstance(value, bytes) else value


def _missing(kind: str, name: str, existing: Sequence[str], endpoint: Endpoint) -> DponeError:
    lowered = {other.lower(): other for other in existing}
    same = [key for key in lowered if key.partition(".")[2] == name.lower().partition(".")[2] != ""]
    close = same or difflib.get_close_matches(name.lower(), lowered, n=1, cutoff=0.8)
    return refusal(
        endpoint,
        "DPONE_SOURCE_TABLE_MISSING",
        f"There is no {kind} {name}." + (f" Did you mean {lowered[close[0]]}?" if close else ""),
        "Correct the name. A table's schema is its database, and on Linux both are case-sensitive.",
    )
