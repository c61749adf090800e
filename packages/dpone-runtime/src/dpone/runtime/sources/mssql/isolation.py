"""Chooses an isolation level under which a read can neither miss a row nor see it twice."""

import logging
from collections.abc import Callable

from dpone.contracts.errors import Exit, failure
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.mssql import connection, tsql
from dpone.runtime.sources.mssql.dependencies import Dependencies, Reach
from dpone.runtime.sources.mssql.session import SqlServerSession

_LEVELS = ("snapshot", "serializable", "read_committed")
# A table up to this size is read in about a second, which writers can be made to wait unasked.
_BRIEF_ROWS = 100_000
ALLOW_SNAPSHOTS = "ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON"
# A readable secondary reads row versions at every level, and is_read_only does not show one.
_VERSIONING = """
SELECT snapshot_isolation_state, is_read_committed_snapshot_on,
  CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128))
FROM sys.databases WHERE name = DB_NAME()"""


def refuse_hints(reads: Dependencies) -> None:
    """A hint undoes the isolation level, in the source's SQL or in anything that it reads."""
    for text in reads.texts:
        if hint := tsql.unsafe_hint(text.sql):
            raise failure(
                "DPONE_SOURCE_DIRTY_READ",
                f"With the hint {hint} in {text.subject}, a read can miss or repeat rows.",
                "Remove the hint, or read the tables with a query of your own that has none.",
                stage="extract",
            )


def refuse_unseen(endpoint: Endpoint, reads: Dependencies) -> None:
    unseen = reads.opaque or reads.hidden
    if not unseen or connection.option(endpoint, "isolation") == "read_committed":
        return
    fix = (
        "Read the tables themselves, on their own server: no grant shows what is remote, encrypted"
        " or CLR code."
        if reads.opaque
        else "Have an administrator run `GRANT VIEW DEFINITION TO <user>` in that object's"
        " database, and revoke any DENY of it."
    )
    raise failure(
        "DPONE_SOURCE_DIRTY_READ",
        f"SQL Server connection {endpoint.name!r} cannot see the definition of {unseen[0]}, and so"
        " cannot rule out a hint such as NOLOCK.",
        f"{fix} Or, to accept a read that can miss or repeat rows or see uncommitted ones, set the"
        " connection's option `isolation: read_committed`.",
        stage="extract",
    )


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
        raise failure(
            "DPONE_SOURCE_WOULD_BLOCK",
            f"SQL Server connection {endpoint.name!r} allows no snapshots, so an exact read of"
            f" {what} would block its writers until the last row is read.",
            f"Have an administrator run `{ALLOW_SNAPSHOTS}`. Or set the connection's"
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
