"""Follows a SELECT through views, synonyms, functions, computed columns and other databases.

It reads definitions, since sys.sql_expression_dependencies needs more grants and shows no hints.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from dpone.runtime.sources.mssql import tsql
from dpone.runtime.sources.mssql.session import SqlServerSession

MAY = "HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', '{}')"
# With VIEW DEFINITION on the database, and none denied, what the catalogue lacks does not exist.
SEES_ALL = f"""(USER_NAME() = 'dbo' OR {MAY.format("VIEW DEFINITION")} = 1
  AND NOT EXISTS (SELECT 1 FROM sys.database_permissions WHERE type = 'VW' AND state = 'D'))"""
# A row for each computed column that may read a table. A user with only SELECT gets NULL for each
# definition, but is told whether there is such access.
_OBJECT = """
SELECT RTRIM(o.type), SCHEMA_NAME(o.schema_id), m.definition, 'SELECT * FROM ' + s.base_object_name,
  CAST(OBJECTPROPERTYEX(o.object_id, 'UserDataAccess') AS int),
  OBJECTPROPERTY(o.object_id, 'IsEncrypted'), c.name, c.definition
FROM sys.objects AS o
LEFT JOIN sys.sql_modules AS m ON m.object_id = o.object_id
LEFT JOIN sys.synonyms AS s ON s.object_id = o.object_id
LEFT JOIN sys.computed_columns AS c ON c.object_id = o.object_id AND c.is_persisted = 0
  AND ISNULL(COLUMNPROPERTY(c.object_id, c.name, 'UserDataAccess'), 1) = 1
WHERE o.object_id = OBJECT_ID(?)"""
# HAS_DBACCESS is NULL for what is no database, such as the alias in `t.document.value(...)`.
_DATABASE = """
SELECT DB_NAME(), HAS_DBACCESS(name), CASE WHEN name = DB_NAME() THEN 1 ELSE 0 END
FROM (SELECT ? AS name) AS asked"""
_FUNCTIONS = ("FN", "TF", "FS", "FT")
# CLR functions and external tables have no T-SQL.
_WITHOUT_TEXT = ("FS", "FT", "ET")


class Reach(IntEnum):
    """Where the tables behind a source are."""

    THIS_DATABASE = 0
    UNKNOWN = 1
    OTHER_DATABASES = 2


class Text(NamedTuple):
    """`database` is empty for the connection's own, and `schema` for the source's own SQL."""

    subject: str
    sql: str
    database: str = ""
    schema: str = ""


@dataclass
class Dependencies:
    """VIEW DEFINITION would show what is `hidden`. No grant shows what is `opaque`."""

    texts: list[Text]
    reach: Reach = Reach.THIS_DATABASE
    tables: set[str] = field(default_factory=set)
    hidden: list[str] = field(default_factory=list)
    opaque: list[str] = field(default_factory=list)

    def unseen(self, kind: list[str], subject: str, *, elsewhere: bool) -> None:
        kind.append(subject)
        self.reach = max(self.reach, Reach.OTHER_DATABASES if elsewhere else Reach.UNKNOWN)

    def add(self, text: Text) -> None:
        if not text.sql:
            self.unseen(self.hidden, text.subject, elsewhere=bool(text.database))
        elif text not in self.texts:
            self.texts.append(text)


def trace(session: SqlServerSession, sql: str) -> Dependencies:
    found, home = Dependencies([Text("the source's SQL", sql)]), ""
    for text in found.texts:  # The list grows as it is read.
        for what in tsql.external(text.sql):
            found.unseen(found.opaque, f"{what} in {text.subject}", elsewhere=True)
        for name in sorted({*tsql.sources(text.sql), *tsql.functions(text.sql)}):
            *qualifiers, last = tsql.parts(name)
            database, schema = text.database, "".join(qualifiers[-1:])
            if len(qualifiers) > 2:  # A linked server's table, or a column's method.
                continue
            if len(qualifiers) == 2:
                [(home, access, is_home)] = session.query(_DATABASE, qualifiers[0])
                if access == 0:
                    found.unseen(found.hidden, name, elsewhere=True)
                if not access:
                    continue
                database = "" if is_home else qualifiers[0]
            # A definition's bare name is looked for in its own schema, and then in dbo.
            schemas = [schema] if schema or not text.schema else [text.schema, "dbo"]
            with _using(session, database, home):
                _follow(session, found, text, database, schemas, last)
    return found


def _follow(
    session: SqlServerSession,
    found: Dependencies,
    caller: Text,
    database: str,
    schemas: list[str],
    name: str,
) -> None:
    rows: list[Any] = []
    for schema in schemas:
        quoted = ".".join(tsql.name(part) for part in (schema, name) if part)
        if rows := session.query(_OBJECT, quoted):
            break
        # The name may be a WITH clause's or a built-in's. But a definition may also read what its
        # user cannot see, which would fail the source's own SQL.
        if caller.schema and not session.query(f"SELECT 1 WHERE {SEES_ALL}"):
            subject = ".".join(filter(None, (database, schema, name)))
            found.unseen(found.hidden, f"{subject} in {caller.subject}", elsewhere=bool(database))
            return
    for type_, schema, sql, synonym, reads_tables, encrypted, column, formula in rows:
        subject = ".".join(filter(None, (database, schema, name)))
        if type_ == "U":
            found.tables.add(f"{tsql.name(schema)}.{tsql.name(name)}")
            if database:
                found.reach = Reach.OTHER_DATABASES
            if column and tsql.may_read(caller.sql, column):
                found.add(Text(f"the column {subject}.{column}", formula, database, schema))
        elif type_ == "AF" or (type_ in _FUNCTIONS and reads_tables == 0):
            continue  # A CLR aggregate can read no table either.
        elif encrypted or type_ in _WITHOUT_TEXT:
            found.unseen(found.opaque, subject, elsewhere=bool(database))
        else:
            found.add(Text(subject, sql or synonym, database, schema))


@contextmanager
def _using(session: SqlServerSession, database: str, home: str) -> Iterator[None]:
    """The functions that describe an object work only in its own database."""
    if database:
        session.command(f"USE {tsql.name(database)}")
    try:
        yield
    finally:
        if database:
            session.command(f"USE {tsql.name(home)}")
