"""Refuses a read that row-level security may filter, or that may hold masks in place of values.

SQL Server does both without a word, and hides its policies from a user with only SELECT. So a read
needs proof that neither applies, or a connection that declares it.
"""

import re

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.mssql import connection, metadata, tsql
from dpone.runtime.sources.mssql.dependencies import MAY, SEES_ALL, Dependencies, Reach
from dpone.runtime.sources.mssql.session import SqlServerSession

_RIGHTS = f"""
SELECT CASE WHEN SERVERPROPERTY('Babelfish') IS NULL THEN 0 ELSE 1 END, {MAY.format("SHOWPLAN")}"""
_NO_POLICY = f"""
SELECT 1 WHERE {SEES_ALL} AND NOT EXISTS (
  SELECT 1 FROM sys.security_predicates AS f
  JOIN sys.security_policies AS p ON p.object_id = f.object_id
  WHERE f.predicate_type = 0 AND p.is_enabled = 1)"""
_NO_MASK = f"""
SELECT 1 WHERE {MAY.format("UNMASK")} = 1
  OR {SEES_ALL} AND NOT EXISTS (SELECT 1 FROM sys.masked_columns)"""
# The server shows a table's statistics to a user with SELECT only if the table has no policy. Its
# owner and db_ddladmin, who may alter it, are shown them regardless.
_STATISTICS = """
SELECT TOP 1 name FROM sys.stats
WHERE object_id = OBJECT_ID(?) AND HAS_PERMS_BY_NAME(?, 'OBJECT', 'ALTER') = 0 ORDER BY stats_id"""
_GRANT = "Have an administrator run `GRANT SHOWPLAN TO <user>` in each database that is read."
_ACCEPT_ROWS = (
    "To load the rows that this user sees, set the connection's option `row_security: true`."
)
_ACCEPT_MASKS = "To load any masks as they are, set the connection's option `masked_values: true`."


def refuse(
    session: SqlServerSession, endpoint: Endpoint, select: str, reads: Dependencies, is_table: bool
) -> None:
    """A table's own masks are left to `metadata.table_fields`, which names each column."""
    rows = not connection.switch(endpoint, "row_security")
    direct = is_table and len(reads.texts) == 1 and not (reads.hidden or reads.opaque)
    masks = not connection.switch(endpoint, "masked_values") and not direct
    if not (rows or masks):
        return
    [(babelfish, shows_plans)] = session.query(_RIGHTS)
    if babelfish:  # It has neither feature.
        return
    if reads.opaque:
        raise _beyond_sight(endpoint, reads.opaque[0], rows)
    if shows_plans:
        # The plan is the server's own account, through every view, function and database.
        plan = session.plan(select)
        if reads.hidden and 'PhysicalOp="Remote ' in plan:
            raise _beyond_sight(endpoint, f"a remote table behind {reads.hidden[0]}", rows)
        if rows and re.search('SecurityPolicyApplied="(true|1)"', plan):
            cause = "a row-level security policy applies to the source, and may hide rows"
            raise _refusal("DPONE_SOURCE_ROW_SECURITY", endpoint, cause, _ACCEPT_ROWS)
        if masks and (mask := re.search(r'ScalarString="[^"]*?\bDataMask\(([^",]*)', plan)):
            cause = f"the source would give masks in place of the values of {mask[1]}"
            fix = (
                f"Grant UNMASK to the user, or list the column in exclude_columns. {_ACCEPT_MASKS}"
            )
            raise _refusal("DPONE_SOURCE_MASKED", endpoint, cause, fix)
        return
    here, tables = reads.reach == Reach.THIS_DATABASE, sorted(reads.tables)
    source = reads.hidden[0] if reads.hidden else "the source"
    if rows and not (
        here and (session.query(_NO_POLICY) or all(_shows_statistics(session, t) for t in tables))
    ):
        cause = f"row-level security may hide rows from {source}, and this user cannot rule it out"
        raise _refusal("DPONE_SOURCE_ROW_SECURITY", endpoint, cause, f"{_GRANT} {_ACCEPT_ROWS}")
    if masks and not (
        here and (session.query(_NO_MASK) or not any(metadata.masked(session, t) for t in tables))
    ):
        cause = f"{source} may give masks in place of values, and this user cannot rule it out"
        raise _refusal("DPONE_SOURCE_MASKED", endpoint, cause, f"{_GRANT} {_ACCEPT_MASKS}")


def _beyond_sight(endpoint: Endpoint, subject: str, rows: bool) -> DponeError:
    return _refusal(
        "DPONE_SOURCE_ROW_SECURITY" if rows else "DPONE_SOURCE_MASKED",
        endpoint,
        f"no grant can rule out row-level security or masks for {subject}",
        f"Read the tables themselves, on their own server. {_ACCEPT_ROWS} {_ACCEPT_MASKS}",
    )


def _shows_statistics(session: SqlServerSession, table: str) -> bool:
    for (name,) in session.query(_STATISTICS, table, table):
        literals = ", ".join(map(tsql.literal, (table, name)))
        try:
            session.query(f"DBCC SHOW_STATISTICS ({literals}) WITH STAT_HEADER, NO_INFOMSGS")
        except DponeError as error:
            if error.code not in ("DPONE_SOURCE_PERMISSION_DENIED", "DPONE_SOURCE_QUERY_FAILED"):
                raise
        else:
            return True
    return False


def _refusal(code: str, endpoint: Endpoint, cause: str, fix: str) -> DponeError:
    message = f"On SQL Server connection {endpoint.name!r}, {cause}."
    return failure(code, message, fix, stage="extract", exit_code=Exit.LIVE)
