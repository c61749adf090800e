"""Refuses to load a renamed table while a materialized view still reads its old name."""

from dpone.contracts.errors import Exit, failure
from dpone.contracts.plan import Table
from dpone.runtime.clickhouse import sql
from dpone.runtime.request import Request
from dpone.runtime.views.query import Query


def require_views_moved(request: Request, former: str) -> None:
    """RENAME TABLE changes no view's SQL. `former` is the name that the last load wrote to."""
    target, old = request.step.target.table, sql.literal(former)
    # If another table has taken the name, a view may be meant for that one. But recent servers
    # tie the view to the renamed table, so that an insert into the other does not fire it.
    for database, name, select in request.client.query(
        "SELECT database, name, as_select FROM system.tables WHERE engine = 'MaterializedView'"
        f" AND ({old} NOT IN (SELECT concat(database, '.', name) FROM system.tables)"
        " OR (database, name) IN (SELECT dependencies_database, dependencies_table"
        " FROM system.tables ARRAY JOIN dependencies_database, dependencies_table"
        f" WHERE concat(database, '.', name) = {sql.literal(str(target))})) ORDER BY 1, 2"
    ):
        query, view = Query(select), Table(schema_name=database, name=name)
        if read := next((table for table in query.tables if str(table) == former), None):
            raise failure(
                "DPONE_MATERIALIZED_VIEW",
                f"{former} was renamed to {target}, but the view {view} still reads the old name,"
                " so it would get no more rows.",
                f"Drop the view, or run: ALTER TABLE {sql.table(view)} MODIFY QUERY"
                f" {query.renaming(read, target)}",
                stage="publish",
                exit_code=Exit.SAFETY,
            )
