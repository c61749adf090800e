"""Tells whether a table has lost rows since its last load, whatever else has happened to it.

Others' inserts raise a plain count, and folding and expiry lower it. One census serves both
`losses`, which guards the checkpoint, and `history`, which guards the rollups.
"""

from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema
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


def take_census(schema: Schema, info: TableInfo, at: int, where: str = "1") -> Census:
    """Rows are counted folded, in spans of time that double: few, yet short for the next to go."""
    ends = end_of_life(info)
    left = f"({ends or NEVER} - {at})"
    spans = schema.client.query(
        f"SELECT toInt64({at} + intExp2(toUInt8(log2(greatest({left}, 1))))), count(),"
        f" toInt64(max({ends or NEVER}))"
        f" FROM {schema.sql(info.name)}{' FINAL' * (info.family != 'MergeTree')}"
        f" WHERE {left} > 0 AND {where} GROUP BY 1 ORDER BY 1"
        " SETTINGS do_not_merge_across_partitions_select_final = 1"
    )
    rows, latest = ({str(span[0]): span[n] for span in spans} for n in (1, 2))
    return Census(at=at, ends=ends, rows=rows, latest=latest)


def missing_until(schema: Schema, info: TableInfo, then: Census, where: str = "1") -> int:
    """The Unix time by which all the rows that are missing would have expired.

    It is NEVER if some were sure to last until now. The others may have expired, or been dropped.
    """
    found = take_census(schema, info, then.at, where).rows
    now = schema.value("SELECT toInt64(now())")
    short = (until for until, count in then.rows.items() if found.get(until, 0) < count)
    ends = (NEVER if int(u) > now else then.latest.get(u, 2 * int(u) - then.at) for u in short)
    return max(ends, default=0)
