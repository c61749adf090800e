"""Tells whether a table has lost rows since its last load, whatever else has happened to it.

Others' inserts raise a plain count, and folding and expiry lower it. One census serves both
`losses`, which guards the checkpoint, and `history`, which guards the rollups.

It counts rows in spans of their expiry, and a span that has begun to expire proves nothing. But a
table loses whole parts, so each part's last row begins a span: if a lost part has a live row, that
one is alive too.
"""

from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.server import clock
from dpone.runtime.clickhouse.tables import TableInfo
from dpone.runtime.target.journal import JOURNAL, Census, Entry, Views
from dpone.runtime.target.state import ExistingTable, TargetState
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
    return known if same and known and known.by_part else None


def take_census(schema: Schema, info: TableInfo, at: int) -> Census:
    """One scan, if the server knows when each part's last row expires. Otherwise, two."""
    cuts = [at + 2**power for power in range(41)]
    known = (
        "SELECT groupArray(toInt64(delete_ttl_info_max)) FROM system.parts"
        f" WHERE {schema.holding(info.name)} AND active"
    )
    for _ in range(2):
        starts = f"arraySort(arrayDistinct(arrayConcat(CAST({cuts}, 'Array(Int64)'), ({known}))))"
        spans = schema.client.query(
            "SELECT min(first), sum(rows), max(last), groupArray((part, last)) FROM"
            f" (SELECT roundDown(__dpone__end, {starts}) AS span, __dpone__part AS part,"
            " min(__dpone__end) AS first, count() AS rows, max(__dpone__end) AS last"
            f" FROM {_ends(schema, info)} WHERE __dpone__end > {at} GROUP BY span, part)"
            " GROUP BY span ORDER BY span"
        )
        lasts = {*{part: last for *_, parts in spans for part, last in parts}.values()}
        if by_part := lasts <= {first for first, *_ in spans}:
            break
        cuts += lasts
    rows, latest = ({str(span[0]): span[n] for span in spans} for n in (1, 2))
    return Census(at=at, ends=end_of_life(info), rows=rows, latest=latest, by_part=by_part)


def lacks_rows(schema: Schema, table: ExistingTable, views: Views, where: str = "1") -> bool:
    """Whether a row of the last load's census is gone, which its TTL would have kept until now."""
    then, left = views.census, views.left
    if not (then and (starts := sorted(map(int, then.rows)))):
        return False
    latest = {start: then.latest.get(str(start), 2 * start - then.at - 1) for start in starts}
    firsts, lasts = (f"CAST({each}, 'Array(Int64)')" for each in (starts, [*latest.values()]))
    found = dict(
        schema.client.query(
            f"SELECT roundDown(__dpone__end, {firsts}) AS start, count()"
            f" FROM {_ends(schema, table.info, where)} WHERE __dpone__end"
            f" BETWEEN start AND transform(start, {firsts}, {lasts}, toInt64(0)) GROUP BY start"
        )
    )
    now = clock(schema.client)
    # A mutation, such as a TTL that was shorter for a while, can take some of a part's rows.
    whole = then.by_part and left and table.contents.counters.mutation <= left.marks.mutation
    short = (start for start in starts if found.get(start, 0) < then.rows[str(start)])
    return any((start if whole else latest[start]) > now for start in short)


def _ends(schema: Schema, info: TableInfo, where: str = "1") -> str:
    """The Unix time at which each row may go, and its part, once the rows are folded."""
    ends = end_of_life(info)
    return (
        f"(SELECT toInt64({ends or NEVER}) AS __dpone__end,"
        f" {'_part' if ends else 0} AS __dpone__part"
        f" FROM {schema.sql(info.name)}{' FINAL' * (info.family != 'MergeTree')} WHERE {where}"
        " SETTINGS do_not_merge_across_partitions_select_final = 1)"
    )
