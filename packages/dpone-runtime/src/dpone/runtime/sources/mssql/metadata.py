"""What the server says about its tables, and about the columns of a query."""

import difflib
from collections import defaultdict
from contextlib import closing
from typing import Any

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.plan import Table
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.mssql import tsql
from dpone.runtime.sources.mssql.session import SqlServerSession
from dpone.runtime.sources.mssql.types import ServerColumn, kind_of
from dpone.runtime.sources.source import CatalogueTable

# INFORMATION_SCHEMA resolves alias types even for a user who may not see them. Hidden columns are
# kept if they are a temporal table's period; a graph table's cannot be selected.
_COLUMNS = """
SELECT id, TABLE_NAME, COLUMN_NAME, DATA_TYPE,
  CASE WHEN DATA_TYPE = 'varbinary' THEN (
    SELECT TYPE_NAME(user_type_id) FROM sys.columns WHERE object_id = id AND name = COLUMN_NAME
  ) END,
  CHARACTER_MAXIMUM_LENGTH, NUMERIC_PRECISION, COALESCE(NUMERIC_SCALE, DATETIME_PRECISION),
  CASE IS_NULLABLE WHEN 'NO' THEN 0 ELSE 1 END, COLLATION_NAME
FROM (
  SELECT *, OBJECT_ID(QUOTENAME(TABLE_SCHEMA) + '.' + QUOTENAME(TABLE_NAME)) AS id
  FROM INFORMATION_SCHEMA.COLUMNS WHERE TABLE_SCHEMA = ? {}
) AS listed
WHERE ISNULL(COLUMNPROPERTY(id, COLUMN_NAME, 'IsHidden'), 0) = 0
  OR COLUMNPROPERTY(id, COLUMN_NAME, 'GeneratedAlwaysType') IN (1, 2)
ORDER BY TABLE_NAME, ORDINAL_POSITION"""
_KEYS = """
SELECT t.object_id, c.name
FROM sys.tables AS t
JOIN sys.indexes AS i ON i.object_id = t.object_id AND i.is_primary_key = 1
JOIN sys.index_columns AS k ON k.object_id = t.object_id AND k.index_id = i.index_id
JOIN sys.columns AS c ON c.object_id = t.object_id AND c.column_id = k.column_id
WHERE t.schema_id = SCHEMA_ID(?) AND k.key_ordinal > 0
ORDER BY k.key_ordinal"""
# Index 0 is a heap, and 1 a clustered index: a table has one or the other.
_SIZES = """
SELECT t.object_id, SUM(p.rows)
FROM sys.tables AS t JOIN sys.partitions AS p ON p.object_id = t.object_id AND p.index_id < 2
WHERE {} AND p.rows >= 0 GROUP BY t.object_id"""
# Babelfish's OBJECT_ID(name, 'U') finds views too.
_OBJECT = "SELECT OBJECT_ID(?), (SELECT object_id FROM sys.tables WHERE object_id = OBJECT_ID(?))"
_MASKABLE = """
SELECT name, is_masked FROM sys.columns
WHERE object_id = OBJECT_ID(?) AND (is_masked = 1 OR is_computed = 1)"""
# UNMASK is granted on a database, and from SQL Server 2022 also on a schema, table or column.
# The manual wants a column's name bare, and brackets are in common use, so both are asked.
_UNMASKED = """
SELECT 1 FROM (SELECT ? AS t, ? AS c) AS asked
WHERE HAS_PERMS_BY_NAME(t, 'OBJECT', 'UNMASK', c, 'COLUMN') = 1
  OR HAS_PERMS_BY_NAME(t, 'OBJECT', 'UNMASK', QUOTENAME(c), 'COLUMN') = 1
  OR HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK') = 1"""
_UNSTEADY = """
SELECT name FROM sys.columns WHERE object_id = OBJECT_ID(?) AND is_computed = 1
  AND COLUMNPROPERTY(object_id, name, 'IsDeterministic') = 0"""
_NAMES = "SELECT TABLE_SCHEMA, TABLE_NAME FROM INFORMATION_SCHEMA.TABLES"


def catalogue(schema: str, endpoint: Endpoint) -> list[CatalogueTable]:
    with closing(SqlServerSession(endpoint)) as session:
        fields, keys = defaultdict(list), defaultdict(list)
        for id_, table, *column in session.query(_COLUMNS.format(""), schema):
            fields[id_, table].append(_field(*column))
        for id_, key in session.query(_KEYS, schema):
            keys[id_].append(key)
        sizes = dict(map(tuple, session.query(_SIZES.format("t.schema_id = SCHEMA_ID(?)"), schema)))
    return [
        CatalogueTable(
            Table(schema_name=schema, name=table),
            tuple(field.column() for field in columns),
            tuple(_spelt(key, columns) for key in keys[id_]),
            sizes.get(id_),
        )
        for (id_, table), columns in fields.items()
    ]


def _spelt(name: str, fields: list[ServerColumn]) -> str:
    """Babelfish's sys.columns has names in lower case."""
    names = [field.name for field in fields]
    return name if name in names else next((n for n in names if n.lower() == name), name)


def table_fields(
    session: SqlServerSession, table: Table, *, with_masks: bool = False
) -> list[ServerColumn]:
    """Empty for a view, whose catalogue entry goes stale when a table under it changes.

    Unlike `SELECT *`, this works for a user who may read only some of the columns.
    """
    name = tsql.table(table)
    any_object, base_table = session.query(_OBJECT, name, name)[0]
    if any_object is None:
        raise _missing(session, table)
    if base_table is None:
        return []
    rows = session.query(_COLUMNS.format("AND TABLE_NAME = ?"), table.schema_name, table.name)
    refused = [] if with_masks else masked(session, name)
    return [
        ServerColumn(row[2], "masked (the user lacks UNMASK)")
        if row[2] in refused
        else _field(*row[2:])
        for row in rows
    ]


def masked(session: SqlServerSession, table: str) -> list[str]:
    """The columns for which this user gets xxxx or 0 in place of each value, without a word.

    A computed column takes on the masks of its inputs, which few users may look up.
    """
    columns = session.query(_MASKABLE, table)
    found = [c for c, has_mask in columns if has_mask and not session.query(_UNMASKED, table, c)]
    return found and found + [c for c, has_mask in columns if not has_mask]


def unsteady(session: SqlServerSession, table: str) -> list[str]:
    """The computed columns that can change with no write, such as one that reads the clock."""
    return [name for (name,) in session.query(_UNSTEADY, table)]


def query_fields(session: SqlServerSession, relation: tsql.Relation) -> list[ServerColumn]:
    select = f"{relation.before}SELECT * FROM {relation.source}"
    # The procedure takes only an nvarchar, and a driver may send plain text as a varchar.
    describe = "DECLARE @sql nvarchar(max) = ?; EXEC sp_describe_first_result_set @sql"
    rows = session.query(describe, select)
    if not rows:
        # Babelfish describes a SELECT through a passing view, but makes none for a WITH.
        session.command("BEGIN TRANSACTION")
        session.command(f"CREATE VIEW dpone_described AS {select}")
        rows = session.query(describe, "SELECT * FROM dpone_described")
        session.command("ROLLBACK TRANSACTION")
    fields = []
    for row in rows:
        name, nullable, _, system_type, size, precision, scale = row[2:9]
        wide = kind_of(system_type, row[13]) in ("nchar", "nvarchar")
        length = size // 2 if wide else size
        fields.append(
            _field(name, system_type, row[13], length, precision, scale, nullable, row[9])
        )
    return fields


def _field(name: str, system_type: str | None, user_type: str | None, *facts: Any) -> ServerColumn:
    length, precision, scale, nullable = (fact or 0 for fact in facts[:4])
    kind = kind_of(system_type, user_type)
    return ServerColumn(name, kind, length, precision, scale, bool(nullable), *facts[4:])


def estimated_rows(session: SqlServerSession, table: Table) -> int | None:
    rows = session.query(_SIZES.format("t.object_id = OBJECT_ID(?)"), tsql.table(table))
    return int(rows[0][1]) if rows else None


def _missing(session: SqlServerSession, table: Table) -> DponeError:
    names = {
        f"{schema}.{name}".lower(): f"{schema}.{name}" for schema, name in session.query(_NAMES)
    }
    close = difflib.get_close_matches(str(table).lower(), names, n=1, cutoff=0.7)
    database = session.query("SELECT DB_NAME()")[0][0]
    return failure(
        "DPONE_SOURCE_TABLE_MISSING",
        f"Database {database!r} has no table or view {table} that this user may see."
        + (f" Did you mean {names[close[0]]}?" if close else ""),
        "Correct source.table or the connection's database, or grant SELECT to its user.",
        stage="extract",
        exit_code=Exit.LIVE,
    )
