"""Keeps an append from adding old rows again that were edited, when it only looks for late ones.

On a replica, for one, every run reads everything. It then gives the table that a read from the
watermark would give, and also any row that committed too late for that.
"""

from dpone.runtime.clickhouse import sql
from dpone.runtime.extract.attempt import Attempt
from dpone.runtime.sources.clickhouse import within
from dpone.runtime.sources.interval import zone_of
from dpone.runtime.sources.scan import cursor_field
from dpone.runtime.sources.source import Window


def without_edited_rows(attempt: Attempt, new: str, staged: str, target: str, since: str) -> str:
    """A table of the `new` rows, less the edited ones from before `since`.

    A row counts as edited if no other source row has its cursor, and the target has that already.
    """
    schema, cursor = attempt.schema, cursor_field(attempt.step, attempt.shape.fields)
    # Another process's rows may have the same cursors.
    if not cursor or attempt.step.target.shared or not attempt.scratch.rows[new]:
        return new
    name, zone = sql.name(cursor.name), zone_of(cursor, attempt.server)
    new, staged, target = map(schema.sql, (new, staged, target))
    recent = within(Window(cursor.source, since), cursor.type, zone)
    old = f"SELECT {name} FROM {new} WHERE NOT {recent}"
    # A target that is ahead of its source has numbers from before a restore, which say nothing.
    not_ahead = f"(SELECT max({name}) FROM {target}) <= (SELECT max({name}) FROM {staged})"
    held = f"SELECT {name} FROM {target} WHERE {name} IN ({old}) AND {not_ahead}"
    edited = f"SELECT {name} FROM {staged} WHERE {name} IN ({held}) GROUP BY 1 HAVING count() = 1"
    kept = f"SELECT * FROM {new} WHERE {recent} OR {name} NOT IN ({edited})"
    return attempt.scratch.select_into("late", [kept])
