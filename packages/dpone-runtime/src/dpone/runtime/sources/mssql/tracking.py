"""`changes: log` through Change Tracking, which keeps each table's changed keys in the source.

The version, the keys and the rows are all read in one snapshot, as Microsoft's manual advises.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from dpone.contracts.errors import DponeError, Problem
from dpone.contracts.plan import Table
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.changes import Checkpoint
from dpone.runtime.sources.log import (
    LoggedTable,
    LogStatus,
    Script,
    Unanswered,
    cannot_log,
    not_set_up,
)
from dpone.runtime.sources.mssql import connection, isolation, metadata, tsql
from dpone.runtime.sources.mssql.session import SqlServerSession
from dpone.runtime.sources.source import Changes

# These four are all that need Change Tracking itself.
DATABASE = "SELECT 1 FROM sys.change_tracking_databases WHERE database_id = DB_ID()"
TABLE = """
SELECT begin_version, HAS_PERMS_BY_NAME(?, 'OBJECT', 'VIEW CHANGE TRACKING')
FROM sys.change_tracking_tables WHERE object_id = OBJECT_ID(?)"""
VERSIONS = (
    "SELECT CHANGE_TRACKING_MIN_VALID_VERSION(OBJECT_ID(?)), CHANGE_TRACKING_CURRENT_VERSION()"
)
CHANGES = "CHANGETABLE(CHANGES {table}, {version:d})"

_ENABLE = (
    "ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON (CHANGE_RETENTION = 7 DAYS, AUTO_CLEANUP = ON)"
)
_SNAPSHOTS = (
    "SELECT snapshot_isolation_state, USER_NAME() FROM sys.databases WHERE name = DB_NAME()"
)
_KEY = """
SELECT c.name FROM sys.indexes AS i
JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id
JOIN sys.columns AS c ON c.object_id = k.object_id AND c.column_id = k.column_id
WHERE i.object_id = OBJECT_ID(?) AND i.is_primary_key = 1 AND k.key_ordinal > 0"""
_OLD_LARGE_TYPES = """
SELECT name FROM sys.columns
WHERE object_id = OBJECT_ID(?) AND TYPE_NAME(system_type_id) IN ('text', 'ntext', 'image')"""
# A table that dpone turned tracking on for is marked with the name of each log that uses it.
_MARKS = """
SELECT CAST(p.name AS nvarchar(128)), SCHEMA_NAME(t.schema_id), t.name
FROM sys.extended_properties AS p JOIN sys.tables AS t ON t.object_id = p.major_id
WHERE p.class = 1 AND p.minor_id = 0 AND p.name LIKE 'dpone[_]%' ORDER BY 2, 3, 1"""


@dataclass(frozen=True)
class TrackedTable:
    """It is tracked from the version `begun`, and its changes are whole from the `oldest`."""

    begun: int
    oldest: int
    current: int
    changed_since: Callable[[int], Changes]

    def checkpoint(self, since: Checkpoint | None) -> Checkpoint:
        return {"begun": self.begun, "version": self.current}

    def changes(self, since: Checkpoint) -> Changes:
        if since["begun"] != self.begun or since["version"] < self.oldest:
            why = "Change Tracking's history has expired or was reset, as by TRUNCATE"
            raise Unanswered(why, gap=True)
        if since["version"] > self.current:
            raise Unanswered("the database is older than at the last run", gap=True)
        return self.changed_since(since["version"])


def require_set_up(
    session: SqlServerSession, endpoint: Endpoint, wanted: LoggedTable, loads: Callable[[str], bool]
) -> int:
    """Returns the version at which the table's tracking began."""
    name = tsql.table(wanted.table)
    for what, _ in _missing(session, endpoint, wanted):
        raise not_set_up(wanted.table, what)
    for column in filter(loads, metadata.unsteady(session, name)):
        why = f"the computed column {column} can change with no write"
        raise cannot_log(wanted.table, why, "List it in exclude_columns.")
    for column in filter(loads, (each for (each,) in session.query(_OLD_LARGE_TYPES, name))):
        why = f"UPDATETEXT can change {column}, and Change Tracking does not record that"
        fix = "List it in exclude_columns, or make it an nvarchar(max) or a varbinary(max)."
        raise cannot_log(wanted.table, why, fix)
    return int(session.query(TABLE, name, name)[0][0] or 0)


def log_setup(tables: Sequence[LoggedTable], endpoint: Endpoint) -> Script:
    statements: list[str] = []
    problems: list[Problem] = []
    with closing(SqlServerSession(endpoint)) as session:
        marks = _marks(session)
        for each in tables:
            try:
                metadata.table_fields(session, each.table, with_masks=True)
                cures = [cure for _, cure in _missing(session, endpoint, each)]
            except DponeError as error:
                problems += error.problems
                continue
            ours = marks.get(_folded(each.table), [])
            if each.name not in ours and (ours or _switch(each.table, "ENABLE") in cures):
                cures.append(_mark("add", each.name, each.table))
            statements += cures
    return Script(list(dict.fromkeys(statements)), problems)


def log_drop(names: str, keep: Collection[LoggedTable], endpoint: Endpoint) -> Script:
    """The database's settings stay, as does the tracking that someone else turned on."""
    kept, statements = {(each.name, _folded(each.table)) for each in keep}, []
    with closing(SqlServerSession(endpoint)) as session:
        for table, marks in _marks(session, spelt=True).items():
            ending = [
                m for m in marks if re.fullmatch(names, m) and (m, _folded(table)) not in kept
            ]
            name = tsql.table(table)
            if ending == marks and session.query(TABLE, name, name):
                statements.append(_switch(table, "DISABLE"))
            statements += [_mark("drop", mark, table) for mark in ending]
    return Script(statements)


def log_status(names: str, endpoint: Endpoint) -> Sequence[LogStatus]:
    """The server drops its history on its own schedule, so dpone holds none of it."""
    return ()


def _missing(
    session: SqlServerSession, endpoint: Endpoint, wanted: LoggedTable
) -> Iterator[tuple[str, str]]:
    """What the table's tracking lacks, each with its statement."""
    table, name = wanted.table, tsql.table(wanted.table)
    if {c.lower() for (c,) in session.query(_KEY, name)} != {c.lower() for c in wanted.key}:
        why = f"it has no primary key of exactly ({', '.join(wanted.key)})"
        raise cannot_log(table, why, "Make unique_key its primary key, or add one.")
    if connection.switch(endpoint, "row_security"):
        why = "a row-level security policy can show other rows with no write"
        raise cannot_log(table, why, "Use a connection without the option `row_security`.")
    if connection.option(endpoint, "isolation") not in (None, "", "snapshot"):
        why = "its changes must be read in a snapshot"
        raise cannot_log(table, why, "Remove the connection's option `isolation`.")
    [(snapshots, user)] = session.query(_SNAPSHOTS)
    if snapshots != 1:
        yield "the database allows no snapshots", isolation.ALLOW_SNAPSHOTS
    if not session.query(DATABASE):
        yield "Change Tracking is off in the database", _ENABLE
    if not (tracked := session.query(TABLE, name, name)):
        yield "Change Tracking is off for the table", _switch(table, "ENABLE")
    if user != "dbo" and not (tracked and tracked[0][1]):
        grant = f"GRANT VIEW CHANGE TRACKING ON {name} TO {tsql.name(user)}"
        yield f"{user} may not see its changes", grant


def _marks(session: SqlServerSession, *, spelt: bool = False) -> dict[Table, list[str]]:
    marks: dict[Table, list[str]] = {}
    for mark, schema, name in session.query(_MARKS):
        table = Table(schema_name=schema, name=name)
        marks.setdefault(table if spelt else _folded(table), []).append(mark)
    return marks


def _folded(table: Table) -> Table:
    return Table(schema_name=table.schema_name.lower(), name=table.name.lower())


def _switch(table: Table, verb: str) -> str:
    return f"ALTER TABLE {tsql.table(table)} {verb} CHANGE_TRACKING"


def _mark(verb: str, name: str, table: Table) -> str:
    return (
        f"EXEC sp_{verb}extendedproperty @name = {tsql.literal(name)},"
        f" @level0type = 'SCHEMA', @level0name = {tsql.literal(table.schema_name)},"
        f" @level1type = 'TABLE', @level1name = {tsql.literal(table.name)}"
    )
