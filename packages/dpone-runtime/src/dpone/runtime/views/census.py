"""Tells whether a table has lost rows since its last load, whatever else has happened to it.

Others' inserts raise a plain count, and folding and expiry lower it. One census serves both
`losses`, which guards the checkpoint, and `history`, which guards the rollups.
"""

from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.server import clock
from dpone.runtime.clickhouse.tables import TableInfo
from dpone.runtime.target.journal import JOURNAL, Census, Entry
from dpone.runtime.target.state import TargetState
from dpone.runtime.views.definition import NEVER, end_of_life


def earlier_rows(schema: Schema, state: Schema, info: TableInfo, entry: Entry) -> str | None:
    """The condition for the parts that hold no row newer than the entry. None if that is all."""
    new = ["0"]
    if left := entry.views.left:
        ids, blocks = ["", *left.marks.blocks], [-1, *left.marks.blocks.values()]
        marks = f"transform(partition_id, [{sql.literals(ids)}], {blocks}, -1)"
        new.append(f"max_block_number > {marks}")
    if not schema.replicated:
        # After a restart, an insert may get the block number of a part that was dropped.
        new.append(
            "level = 0 AND data_version = min_block_number AND modification_time >"
            f" (SELECT max(written_at) FROM {state.sql(JOURNAL)}"
            f" WHERE table_uuid = {sql.literal(info.uuid)})"
        )
    parts, is_new = f"system.parts WHERE {schema.holding(info.name)} AND active", " OR ".join(new)
    if not schema.value(f"SELECT count() FROM {parts} AND rows > 0 AND ({is_new})"):
        return None
    return f"_part IN (SELECT name FROM {parts} AND NOT ({is_new}))"


def standing_census(target: TargetState) -> Census | None:
    """The last load's census, if it still holds for the table as it is."""
    table, entry, known = target.table, target.entry, target.entry.views.census
    same = table and known and table.rows == entry.rows and known.ends == end_of_life(table.info)
    return known if same else None


def take_census(schema: Schema, info: TableInfo, at: int) -> Census:
    """Rows are counted in spans of time that grow: few, yet short for the next to go.

    Past the first hour, a span is at most a sixteenth of the time until it begins.
    """
    ends = end_of_life(info)
    power = f"toInt64(log2(greatest(__dpone__end - {at}, 1)))"
    width = f"intExp2(greatest({power} - 4, least({power}, 8)))"
    spans = schema.client.query(
        f"SELECT min(__dpone__end), count(), max(__dpone__end) FROM {_ends(schema, info)}"
        f" WHERE __dpone__end > {at} GROUP BY {power}, intDiv(__dpone__end - {at}, {width})"
        " ORDER BY 1"
    )
    rows, latest = ({str(span[0]): span[n] for span in spans} for n in (1, 2))
    return Census(at=at, ends=ends, rows=rows, latest=latest)


def missing_until(schema: Schema, info: TableInfo, then: Census, where: str = "1") -> int:
    """The Unix time by which all the rows that are missing would have expired.

    It is NEVER if some were sure to last until now. The others may have expired, or been dropped.
    """
    if not (starts := sorted(map(int, then.rows))):
        return 0
    latest = {start: then.latest.get(str(start), 2 * start - then.at - 1) for start in starts}
    firsts, lasts = (f"CAST({each}, 'Array(Int64)')" for each in (starts, [*latest.values()]))
    found = dict(
        schema.client.query(
            f"SELECT roundDown(__dpone__end, {firsts}) AS start, count()"
            f" FROM {_ends(schema, info, where)} WHERE __dpone__end"
            f" BETWEEN start AND transform(start, {firsts}, {lasts}, toInt64(0)) GROUP BY start"
        )
    )
    now = clock(schema.client)
    short = (start for start in starts if found.get(start, 0) < then.rows[str(start)])
    return max((NEVER if start > now else latest[start] for start in short), default=0)


def _ends(schema: Schema, info: TableInfo, where: str = "1") -> str:
    """The Unix time at which each row may go, once the rows are folded."""
    return (
        f"(SELECT toInt64({end_of_life(info) or NEVER}) AS __dpone__end"
        f" FROM {schema.sql(info.name)}{' FINAL' * (info.family != 'MergeTree')} WHERE {where}"
        " SETTINGS do_not_merge_across_partitions_select_final = 1)"
    )
