"""Chooses an isolation level under which a read can neither miss a row nor see it twice."""

import logging
from collections.abc import Callable
from enum import IntEnum

from dpone.contracts.errors import Exit, failure
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.mssql import connection, tsql
from dpone.runtime.sources.mssql.session import SqlServerSession

_LEVELS = ("snapshot", "serializable", "read_committed")
# A table up to this size is read in about a second, which writers can be made to wait unasked.
_BRIEF_ROWS = 100_000
ALLOW_SNAPSHOTS = "ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON"
_HIDDEN = "grant VIEW DEFINITION, so that dpone can see that no other database is read, or "
# A readable secondary reads row versions at every level, and is_read_only does not show one.
_VERSIONING = """
SELECT snapshot_isolation_state, is_read_committed_snapshot_on,
  CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128))
FROM sys.databases WHERE name = DB_NAME()"""
_OBJECT = """
SELECT RTRIM(o.type), m.definition, 'SELECT * FROM ' + s.base_object_name
FROM sys.objects AS o
LEFT JOIN sys.sql_modules AS m ON m.object_id = o.object_id
LEFT JOIN sys.synonyms AS s ON s.object_id = o.object_id
WHERE o.object_id = OBJECT_ID(?)"""
_IS_HERE = "SELECT 1 WHERE PARSENAME(?, 4) IS NULL AND PARSENAME(?, 3) = DB_NAME()"


class Reach(IntEnum):
    """Where the tables behind a source are."""

    THIS_DATABASE = 0
    UNKNOWN = 1
    OTHER_DATABASES = 2


def inspect(session: SqlServerSession, sql: str) -> Reach:
    """Refuse a hint that undoes the isolation level, in the text or in a view that it reads."""
    reach, texts = Reach.THIS_DATABASE, [("The source's SQL", sql)]
    seen: set[str] = set()
    while texts:
        subject, text = texts.pop()
        if hint := tsql.unsafe_hint(text):
            raise failure(
                "DPONE_SOURCE_DIRTY_READ",
                f"{subject} has the hint {hint}, with which a read can miss or repeat rows.",
                "Remove the hint, or read the tables with a query of your own that has none.",
                stage="extract",
            )
        for name in sorted(set(tsql.sources(text)) - seen):
            seen.add(name)
            if tsql.names_database(name) and not session.query(_IS_HERE, name, name):
                reach = Reach.OTHER_DATABASES
                continue
            for type_, view, synonym in session.query(_OBJECT, name):
                if view or synonym:
                    texts.append((f"The definition of {name}", view or synonym))
                elif type_ != "U":  # A view or function whose text this user may not see.
                    reach = max(reach, Reach.UNKNOWN)
    return reach


def level(
    session: SqlServerSession, endpoint: Endpoint, reach: Reach, size: Callable[[], int | None]
) -> str:
    if declared := connection.option(endpoint, "isolation"):
        if declared not in _LEVELS:
            fix = f"Set it to one of {', '.join(_LEVELS)}, or remove it."
            raise connection.invalid(endpoint, f"has the unknown isolation {declared!r}", fix)
        return declared.replace("_", " ").upper()
    snapshot, statement_snapshot, updates = session.query(_VERSIONING)[0]
    if snapshot == 1:
        return "SNAPSHOT"
    versioned = statement_snapshot or updates == "READ_ONLY"
    if versioned and reach == Reach.THIS_DATABASE:
        return "READ COMMITTED"
    # Under READ COMMITTED with locks, a row whose index key changes can move behind the scan, or
    # ahead of it. REPEATABLE READ still allows the first.
    if (rows := size()) is None or rows > _BRIEF_ROWS:
        what = "a view or query" if rows is None else f"a table of {rows:,} rows"
        hidden = _HIDDEN if versioned and reach == Reach.UNKNOWN else ""
        raise failure(
            "DPONE_SOURCE_WOULD_BLOCK",
            f"SQL Server connection {endpoint.name!r} allows no snapshots, so an exact read of"
            f" {what} would block its writers until the last row is read.",
            f"Have an administrator {hidden}run `{ALLOW_SNAPSHOTS}`. Or set the connection's"
            " option `isolation`: to serializable, which blocks writers, or to read_committed,"
            " which can miss or repeat a row that is updated during the read.",
            stage="extract",
            exit_code=Exit.SAFETY,
        )
    logging.getLogger(__name__).warning(
        "Connection %r allows no snapshots, so writers wait for this read, and a table will be"
        " refused once it passes %s rows. To end both, run: %s",
        endpoint.name,
        f"{_BRIEF_ROWS:,}",
        ALLOW_SNAPSHOTS,
    )
    return "SERIALIZABLE"
