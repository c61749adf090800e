"""Refuses a read that row-level security may filter, or that may hold masks in place of values.

SQL Server does both without a word, and hides its policies from a user with only SELECT. So a read
needs proof that neither applies, or a connection that declares it.
"""

import re

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.mssql import connection, metadata, tsql
from dpone.runtime.sources.mssql.isolation import Reach
from dpone.runtime.sources.mssql.session import SqlServerSession

_MAY = "HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', '{}')"
_RIGHTS = f"""
SELECT CASE WHEN SERVERPROPERTY('Babelfish') IS NULL THEN 0 ELSE 1 END, {_MAY.format("SHOWPLAN")}"""
# With VIEW DEFINITION on the database, and none denied, what the catalogue lacks does not exist.
_SEES_ALL = f"""{_MAY.format("VIEW DEFINITION")} = 1
  AND NOT EXISTS (SELECT 1 FROM sys.database_permissions WHERE type = 'VW' AND state = 'D')"""
_NO_POLICY = f"""
SELECT 1 WHERE {_SEES_ALL} AND NOT EXISTS (
  SELECT 1 FROM sys.security_predicates AS f
  JOIN sys.security_policies AS p ON p.object_id = f.object_id
  WHERE f.predicate_type = 0 AND p.is_enabled = 1)"""
_NO_MASK = f"""
SELECT 1 WHERE {_MAY.format("UNMASK")} = 1
  OR {_SEES_ALL} AND NOT EXISTS (SELECT 1 FROM sys.masked_columns)"""
_TYPE = "SELECT RTRIM(type) FROM sys.objects WHERE object_id = OBJECT_ID(?)"
# The server shows a table's statistics to a user with SELECT only if the table has no policy. Its
# owner and db_ddladmin, who may alter it, are shown them regardless.
_STATISTICS = """
SELECT TOP 1 name FROM sys.stats
WHERE object_id = OBJECT_ID(?) AND HAS_PERMS_BY_NAME(?, 'OBJECT', 'ALTER') = 0 ORDER BY stats_id"""
_GRANT = "Have an administrator run `GRANT SHOWPLAN TO <user>`, so that dpone can tell."
_ACCEPT_ROWS = (
    "To load the rows that this user sees, set the connection's option `row_security: true`."
)
_ACCEPT_MASKS = "To load any masks as they are, set the connection's option `masked_values: true`."


def refuse(
    session: SqlServerSession, endpoint: Endpoint, select: str, reach: Reach, is_table: bool
) -> None:
    """A table's masks are left to `metadata.table_fields`, which names each column."""
    rows = not connection.switch(endpoint, "row_security")
    masks = not connection.switch(endpoint, "masked_values") and not is_table
    if not (rows or masks):
        return
    [(babelfish, shows_plans)] = session.query(_RIGHTS)
    if babelfish:  # It has neither feature.
        return
    if shows_plans:
        # The plan is the server's own account, through every view, function and database.
        plan = session.plan(select)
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
    here = reach == Reach.THIS_DATABASE and not any(
        map(tsql.names_database, tsql.functions(select))
    )
    tables = _plain_tables(session, select) if here else None
    if rows and not (
        (here and session.query(_NO_POLICY))
        or (tables is not None and all(_shows_statistics(session, table) for table in tables))
    ):
        cause = "row-level security may hide rows of the source, and this user cannot rule it out"
        raise _refusal("DPONE_SOURCE_ROW_SECURITY", endpoint, cause, f"{_GRANT} {_ACCEPT_ROWS}")
    if masks and not (
        (here and session.query(_NO_MASK))
        or (tables is not None and not any(metadata.masked(session, table) for table in tables))
    ):
        cause = "the source may give masks in place of values, and this user cannot rule it out"
        raise _refusal("DPONE_SOURCE_MASKED", endpoint, cause, f"{_GRANT} {_ACCEPT_MASKS}")


def _plain_tables(session: SqlServerSession, select: str) -> list[str] | None:
    """The tables that the text reads, or None if a view or function may read others.

    A name that is no object is a WITH clause's, or a built-in's. One that the user could not see
    would fail the SELECT.
    """
    names = sorted({*tsql.sources(select), *tsql.functions(select)})
    types = {name: row[0] for name in names for row in session.query(_TYPE, name)}
    return list(types) if set(types.values()) <= {"U"} else None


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
