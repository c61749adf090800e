"""incremental_append: adds the source rows that are not in the target yet. Safe to rerun."""

from collections.abc import Sequence
from dataclasses import replace

from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.tables import TableInfo, wiped_columns
from dpone.runtime.extract.attempt import Attempt
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.extract.means import ReadPlan
from dpone.runtime.sources.changes import Parts
from dpone.runtime.strategies.edited_rows import without_edited_rows
from dpone.runtime.strategies.strategy import NO_JOIN_NULLS, Change, LoadStrategy, Rows, all_rows
from dpone.runtime.target.journal import Writer
from dpone.runtime.target.state import ExistingTable


def append(extracted: Extracted, target: ExistingTable, writer: Writer) -> Change:
    attempt, staged, parts = extracted.attempt, extracted.staged.table, extracted.read.parts
    shape, filled = attempt.shape, writer.filled
    gained = [n for n in shape.names if n in shape.added or (filled and n not in filled)]
    if parts and parts.column not in shape.added:
        return _replace_parts(attempt, staged, target, parts, gained)
    return _add_missing(attempt, staged, target, gained, usual_start=extracted.read.usual_start)


def _add_missing(
    attempt: Attempt,
    staged: str,
    target: ExistingTable,
    gained: list[str],
    among: str = "1",
    usual_start: str | None = None,
) -> Change:
    """Adds each row as many times as the target is short of it, so a retry adds nothing.

    The target's rows `among` which it looks get the source's values for the `gained` columns.
    """
    schema, scratch, shape, base = attempt.schema, attempt.scratch, attempt.shape, target.info
    compared = _compared(attempt, base, gained)
    row, written = f"{sql.row(compared)} AS __dpone__row", sql.names(shape.columns)
    columns = [name for name, c in base.columns.items() if not c.computed]
    staged_rows = f"SELECT {written}, {row} FROM {schema.sql(staged)}"
    target_rows = f"{row} FROM {schema.sql(base.name)} WHERE {among}"
    target_rows = f"SELECT {sql.names(columns) + ', ' if gained else ''}{target_rows}"
    if not gained and (cursor := attempt.step.source.cursor) in compared:
        name = sql.name(cursor or "")
        least = f"(SELECT min({name}) FROM {schema.sql(staged)})"
        target_rows += f" AND ({name} >= {least} OR {name} IS NULL)"
    held = target.rows if among == "1" else schema.count(base.name, among)
    if among != "1" and not held:
        return Change([rows := all_rows(attempt, staged)], written=rows.count)
    pairs = _slices(attempt, staged_rows, target_rows, scratch.rows[staged] + held * bool(gained))

    def missing(ours: str, theirs: str) -> str:
        copies = (
            f"SELECT __dpone__row, count() AS __dpone__held FROM {theirs}"
            f" WHERE __dpone__row IN (SELECT __dpone__row FROM {ours}) GROUP BY __dpone__row"
        )
        return _beyond(attempt, ours, copies)

    def refilled(ours: str, theirs: str) -> str:
        """Each row already there gets its new values from its twin in the source, if it has one."""
        values = {name: sql.name(name) for name in columns} | {
            name: f"if(__dpone__twin, __dpone__new.{place}, {sql.name(name)})"
            for place, name in enumerate(gained, 1)
        }
        twins = (
            "SELECT __dpone__row, __dpone__copy, 1 AS __dpone__twin,"
            f" tuple({sql.names(gained)}) AS __dpone__new FROM {_numbered(ours)}"
        )
        return (
            f"SELECT {', '.join(values.values())} FROM {_numbered(theirs)} AS t"
            f" LEFT JOIN ({twins}) AS s USING (__dpone__row, __dpone__copy) {NO_JOIN_NULLS}"
        )

    table = scratch.select_into("new", [missing(*pair) for pair in pairs])
    if usual_start:
        table = without_edited_rows(attempt, table, staged, base.name, usual_start)
    new = all_rows(attempt, table)
    if not gained:
        return Change([new], written=new.count)
    old = Rows(columns, [refilled(*pair) for pair in pairs], held)
    if among == "1":
        return Change([old, new], [], list(target.contents.partitions), new.count, deleted=0)
    return Change([old, new], [among], written=new.count, deleted=0)


def _replace_parts(
    attempt: Attempt, staged: str, target: ExistingTable, parts: Parts, gained: list[str]
) -> Change:
    """Each part that was read takes the place of its earlier rows. Equal rows are left alone."""
    if not parts.names:
        return Change()
    schema, base, column = attempt.schema, target.info, sql.name(parts.column)
    own = attempt.scratch.is_among(column, parts.names)
    loose = f"({column} IS NULL OR {attempt.scratch.is_among(column, parts.aliases)})"
    [(own_rows, loose_rows)] = schema.client.query(
        f"SELECT countIf({own}), countIf({loose}) FROM {schema.sql(base.name)}"
    )
    stale, deleted = list[str](), 0
    if own_rows:
        staged, stale, deleted = _differences(attempt, staged, base, own, own_rows)
        if 2 * deleted > own_rows:
            parts.on_few_kept(deleted)
    new = all_rows(attempt, staged)
    change = Change([new], written=new.count)
    if loose_rows and new.count:
        # Rows of no known part may be these very rows, loaded before parts were told apart.
        gained = list(dict.fromkeys([*gained, parts.column]))
        row = sql.row(_compared(attempt, base, gained))
        twins = f"SELECT {row} FROM {schema.sql(staged)}"
        if attempt.scratch.slice_count(twins, new.count) == 1:
            loose += f" AND {row} IN ({twins})"
        change = _add_missing(attempt, staged, target, gained, loose)
    return replace(change, remove=[*change.remove, *stale], deleted=deleted)


def _differences(
    attempt: Attempt, staged: str, base: TableInfo, own: str, own_rows: int
) -> tuple[str, list[str], int]:
    """A table of the rows to add, the conditions for those to remove, and how many these are.

    No condition can pick some of several equal rows, so all of them go, and the rest come back.
    """
    schema, scratch = attempt.schema, attempt.scratch
    row, written = sql.row(_compared(attempt, base, ())), sql.names(attempt.shape.columns)
    pairs = _slices(
        attempt,
        f"SELECT {written}, {row} AS __dpone__row FROM {schema.sql(staged)}",
        f"SELECT {row} AS __dpone__row FROM {schema.sql(base.name)} WHERE {own}",
        scratch.rows[staged] + own_rows,
    )
    counts = [
        "SELECT __dpone__row, countIf(side = 0) AS held, countIf(side = 1) AS due FROM"
        f" (SELECT __dpone__row, 1 AS side FROM {ours} UNION ALL SELECT *, 0 FROM {theirs})"
        " GROUP BY __dpone__row"
        for ours, theirs in pairs
    ]
    surplus = [
        f"SELECT __dpone__row AS digest, held, {number} AS slice FROM ({each}) WHERE held > due"
        for number, each in enumerate(counts)
    ]
    stale = scratch.select_into(
        "stale", surplus, "slice", "digest FixedString(16), held UInt64, slice UInt32"
    )
    staying = "SELECT __dpone__row, held AS __dpone__held FROM ({}) WHERE held <= due"
    missing = [
        _beyond(attempt, ours, staying.format(each))
        for (ours, _), each in zip(pairs, counts, strict=True)
    ]
    sizes = schema.client.query(f"SELECT slice, sum(held) FROM {schema.sql(stale)} GROUP BY 1")
    conditions = [
        f"{own} AND {row} IN (SELECT digest FROM {schema.sql(stale)} WHERE slice = {number})"
        for number, _ in sizes
    ]
    return scratch.select_into("missing", missing), conditions, sum(size for _, size in sizes)


def _slices(attempt: Attempt, ours: str, theirs: str, rows: int) -> list[tuple[str, str]]:
    """Both queries in pairs of slices that fit in memory, with equal rows in the same pair."""
    count = attempt.scratch.slice_count(ours, rows)
    sides = (attempt.scratch.slices(side, ["__dpone__row"], count) for side in (ours, theirs))
    return list(zip(*sides, strict=True))


def _beyond(attempt: Attempt, rows: str, copies: str) -> str:
    """The `rows`, less as many of each as the query `copies` says are held."""
    return (
        f"SELECT {sql.names(attempt.shape.columns)} FROM {_numbered(rows)} AS s"
        f" LEFT JOIN ({copies}) AS t USING __dpone__row"
        f" WHERE __dpone__copy > __dpone__held {NO_JOIN_NULLS}"
    )


def _compared(attempt: Attempt, table: TableInfo, gained: Sequence[str]) -> list[str]:
    """The columns by which two rows are equal: not new ones, nor those that their own TTL wipes."""
    unsure, names = list(gained), attempt.shape.names
    if table.expires_rows:
        unsure += wiped_columns(attempt.schema, table.name)
    return [name for name in names if name not in unsure] or names


def _numbered(rows: str) -> str:
    """Each row with its number among the rows equal to it."""
    number = "row_number() OVER (PARTITION BY __dpone__row) AS __dpone__copy"
    return f"(SELECT *, {number} FROM {rows})"


STRATEGY = LoadStrategy(
    ReadPlan(incremental=True),
    append,
    lambda _: "append the new rows",
    keeps="an append keeps rows that change in the source or leave it",
)
