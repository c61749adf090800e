"""Tells whether a table has lost rows since its last load, whatever else has happened to it.

Others' inserts raise a plain count, and folding and expiry lower it. One census serves both
`losses`, which guards the checkpoint, and `history`, which guards the rollups.

It counts rows in spans of their expiry, and a span that has begun to expire proves nothing. But a
table loses whole parts, so each part's last row begins a span: if a lost part has a live row, that
one is alive too.

If a key has several rows that are not folded yet, losing one leaves the count as it was. A merge
would never read that key again, so its census then has a digest of each span's values as well.
"""

from collections.abc import Sequence

from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.server import clock
from dpone.runtime.clickhouse.tables import TableInfo
from dpone.runtime.target.journal import JOURNAL, Census, Entry, Views
from dpone.runtime.target.state import ExistingTable, TargetState
from dpone.runtime.views.definition import NEVER, end_of_life, fading_columns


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
    table, left, known = target.table, target.entry.views.left, target.entry.views.census
    if not (table and known and known.by_part and left and left.describes(table.contents)):
        return None
    same = table.rows == target.entry.rows and known.ends == end_of_life(table.info)
    return known if same else None


def take_census(schema: Schema, info: TableInfo, at: int, mode: str) -> Census:
    """One scan, if the server knows when each part's last row expires. Otherwise, two."""
    cuts = [at, *(at + 2**power for power in range(41))]
    known = (
        "SELECT groupArray(toInt64(delete_ttl_info_max)) FROM system.parts"
        f" WHERE {schema.holding(info.name)} AND active"
    )
    for _ in range(2):
        starts = f"arraySort(arrayDistinct(arrayConcat(CAST({cuts}, 'Array(Int64)'), ({known}))))"
        every = schema.client.query(
            "SELECT min(first), sum(rows), max(last), groupArray((part, last)) FROM"
            f" (SELECT roundDown(__dpone__end, {starts}) AS span, __dpone__part AS part,"
            " min(__dpone__end) AS first, count() AS rows, max(__dpone__end) AS last"
            f" FROM {_ends(schema, info)} GROUP BY span, part)"
            " GROUP BY span ORDER BY span"
        )
        spans = [span for span in every if span[0] > at]
        lasts = {*{part: last for *_, parts in spans for part, last in parts}.values()}
        if by_part := lasts <= {first for first, *_ in spans}:
            break
        cuts += lasts
    rows, latest = ({str(span[0]): span[n] for span in spans} for n in (1, 2))
    census = Census(at=at, ends=end_of_life(info), rows=rows, latest=latest, by_part=by_part)
    merges = mode == "incremental_merge" and info.family != "MergeTree"
    stored = f"SELECT count() FROM {schema.sql(info.name)} SETTINGS final = 0"
    if not (merges and rows and schema.value(stored) > sum(span[1] for span in every)):
        return census
    fading = fading_columns(info)
    lasting = tuple(n for n, c in info.columns.items() if not (c.computed or n in fading))
    _, values = _recount(schema, info, census, lasting)
    return census.model_copy(update={"digested": lasting, "values": values})


def lacks_rows(schema: Schema, table: ExistingTable, views: Views, where: str = "1") -> bool:
    """Whether a row of the last load's census is gone, which its TTL would have kept until now.

    If others have inserted rows, `where` must be the `earlier_rows`.
    """
    then, left = views.census, views.left
    if not (then and then.rows):
        return False
    # A mutation can give a key new values, or take only some of a part's rows.
    unmutated = left and table.contents.counters.mutation <= left.marks.mutation
    same = unmutated and table.info.columns.keys() >= {*then.digested}
    digested = then.digested if same else ()
    rows, values = _recount(schema, table.info, then, digested, where)
    now, whole = clock(schema.client), then.by_part and unmutated
    return any(
        (int(start) if whole else _latest(then, start)) > now
        for start, due in then.rows.items()
        if rows.get(start, 0) < due or (digested and values[start] != then.values.get(start))
    )


def _latest(census: Census, start: str) -> int:
    return census.latest.get(start, 2 * int(start) - census.at - 1)


def _recount(
    schema: Schema, info: TableInfo, census: Census, digested: Sequence[str], where: str = "1"
) -> tuple[dict[str, int], dict[str, int]]:
    """The number of rows in each span of the census, and a digest of these columns."""
    starts = sorted(map(int, census.rows))
    latest = [_latest(census, str(start)) for start in starts]
    firsts, lasts = (f"CAST({each}, 'Array(Int64)')" for each in (starts, latest))
    digest = f"reinterpretAsUInt64({sql.row(digested)})" if digested else "0"
    found = schema.client.query(
        f"SELECT roundDown(__dpone__end, {firsts}) AS start, count(), sum(__dpone__digest)"
        f" FROM {_ends(schema, info, where, digest)} WHERE __dpone__end"
        f" BETWEEN start AND transform(start, {firsts}, {lasts}, toInt64(0)) GROUP BY start"
    )
    rows, values = ({str(span[0]): span[n] for span in found} for n in (1, 2))
    return rows, values


def _ends(schema: Schema, info: TableInfo, where: str = "1", digest: str = "0") -> str:
    """The Unix time at which each row may go, its part and its digest, once the rows are folded."""
    ends = end_of_life(info)
    return (
        f"(SELECT toInt64({ends or NEVER}) AS __dpone__end,"
        f" {'_part' if ends else 0} AS __dpone__part, {digest} AS __dpone__digest"
        f" FROM {schema.sql(info.name)}{' FINAL' * (info.family != 'MergeTree')} WHERE {where}"
        " SETTINGS do_not_merge_across_partitions_select_final = 1)"
    )
