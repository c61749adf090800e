"""Refuses to load a table that fires a materialized view which dpone's user may not see.

Recent servers leave such a view out of the system tables, but the plan of an insert counts it.
"""

from dpone.contracts.plan import Table
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.client import ClickHouseError
from dpone.runtime.request import Request
from dpone.runtime.views.graph import BYPASS, Graph, refusal

_VIEW_STEP = "ExecutingInnerQueryFromView"


def require_none_hidden(request: Request, graph: Graph) -> None:
    """The target must exist. `graph` has the views that the user does see."""
    client, target = request.client, request.step.target
    if target.materialized_views == "bypass" or request.catalogue.sees_every_table(client):
        return
    table, fix = (
        sql.table(target.table),
        "Grant that user SHOW TABLES, SHOW COLUMNS ON *.*, and the target's rights on the view's"
        " database. If the view has missed a load, TRUNCATE its table, and the next run fills it."
        f" Or let it miss the rows with {BYPASS}.",
    )
    try:
        steps = client.query(
            f"EXPLAIN PIPELINE INSERT INTO {table} SELECT * FROM {table} WHERE 0"
            " SETTINGS max_threads = 1, max_insert_threads = 1"
        )
    except ClickHouseError as error:
        if error.number is None:
            raise
        message = f"dpone's user cannot tell whether a materialized view reads {target.table}."
        raise refusal(f"{message} {error}", fix) from None
    if sum(_VIEW_STEP in step for (step,) in steps) > _fired(graph, target.table):
        message = f"Rows of {target.table} reach a materialized view that dpone's user may not see."
        raise refusal(message, fix)


def _fired(graph: Graph, table: Table) -> int:
    """How many views an insert runs: each once for every way to it, and none that reads a view."""
    feeds = (feed for rollup in graph.rollups.values() for feed in rollup.feeds)
    return sum(1 + _fired(graph, feed.view.into) for feed in feeds if feed.named == table)
