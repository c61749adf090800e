"""incremental_merge: an upsert, which leaves one row for each key, in its newest version."""

from typing import NamedTuple

from dpone.contracts.plan import Target
from dpone.contracts.run import Interval
from dpone.runtime.clickhouse import sql
from dpone.runtime.extract.extract import LARGE_ROWS, Extracted
from dpone.runtime.extract.lineage import lineage_types
from dpone.runtime.extract.means import ReadPlan
from dpone.runtime.sources.changes import ROW_INTERVAL
from dpone.runtime.strategies.strategy import (
    NO_JOIN_NULLS,
    Change,
    LoadStrategy,
    Rows,
    with_intervals,
)
from dpone.runtime.target.journal import Writer
from dpone.runtime.target.state import ExistingTable

_MANY_ROWS = 100
_COUNTS = (
    "SELECT countIf(NOT __dpone__gone), countIf(__dpone__gone),"
    " countIf(__dpone__held > 0 AND NOT __dpone__gone), sum(__dpone__held)"
)


class _Counts(NamedTuple):
    """Of keys, but for the target's rows that are `matching` one of them."""

    written: int
    deleted: int
    updated: int
    matching: int


def merge(extracted: Extracted, target: ExistingTable, writer: Writer) -> Change:
    """Rows that differ from the target's replace them, and keys that the source lacks may go."""
    attempt, staged, base = extracted.attempt, extracted.staged.table, target.info
    schema, shape, unique_key = (
        attempt.schema,
        attempt.shape,
        attempt.step.target.strategy.unique_key,
    )
    if extracted.publishable:
        selects = _changed_keys(extracted, target)
        each_slice = (schema.client.query(f"{_COUNTS} FROM ({select})")[0] for select in selects)
        return Change(**_Counts(*map(sum, zip(*each_slice, strict=True)))._asdict())
    changed, counts = _table_of_changed_keys(extracted, target)
    if not (counts.written or counts.deleted):
        return Change()
    ranges = attempt.key_ranges(changed)
    columns, ours = list(shape.columns), schema.sql(staged)
    selects = [f"SELECT {sql.names(columns)} FROM {ours} WHERE {each}" for each in ranges]
    loaded = shape.columns | lineage_types("standard")
    own = [n for n, c in base.columns.items() if n not in loaded and not c.default_kind]
    if own := [*own, *(name for name in shape.kept if name not in own)]:
        columns += own
        same = f"{sql.row(unique_key)} AS __dpone__key"  # A join would not match NULL with NULL.
        theirs = f"SELECT {same}, {sql.names(own)} FROM {attempt.current(base.name)}"
        selects = [
            f"SELECT {sql.names(columns)} FROM (SELECT *, {same} FROM ({select})) AS s"
            f" LEFT ANY JOIN ({theirs} WHERE {each}) AS t USING __dpone__key {NO_JOIN_NULLS}"
            for select, each in zip(selects, ranges, strict=True)
        ]
    add, remove = [Rows(columns, selects, counts.written)], ranges if counts.matching else []
    return Change(add, remove, **counts._asdict())


def _table_of_changed_keys(extracted: Extracted, target: ExistingTable) -> tuple[str, _Counts]:
    attempt, staged, new = extracted.attempt, extracted.staged, extracted.deletes.new_keys
    if new is not None and _writes_every_row(extracted, target):
        return staged.table, _Counts(staged.rows, 0, staged.rows - new, staged.rows - new)
    schema, types = attempt.schema, attempt.shape.columns
    key = [f"{sql.name(n)} {types[n].text}" for n in attempt.step.target.strategy.unique_key]
    columns = ", ".join([*key, "__dpone__gone UInt8", "__dpone__held UInt64"])
    selects = _changed_keys(extracted, target)
    table = attempt.scratch.select_into("changed", selects, f"({attempt.key})", columns)
    if not attempt.scratch.rows[table]:
        return table, _Counts(0, 0, 0, 0)
    return table, _Counts(*schema.client.query(f"{_COUNTS} FROM {schema.sql(table)}")[0])


def _changed_keys(extracted: Extracted, target: ExistingTable) -> list[str]:
    """Queries for the keys whose staged row differs from the target's, or that are gone."""
    attempt, staged, base = extracted.attempt, extracted.staged.table, target.info
    deletes, unique_key = extracted.deletes, attempt.step.target.strategy.unique_key
    schema, scratch, key = attempt.schema, attempt.scratch, attempt.key
    held = attempt.current(base.name)
    digest, version = f"reinterpretAsUInt128({sql.row(f.name for f in attempt.compared)})", "0"
    # A database shows each row as it is now, but a file or an interval may be older than ours.
    may_be_old = not extracted.read.current or isinstance(extracted.read.covers, Interval)
    if may_be_old and attempt.step.source.cursor:
        version = sql.name(attempt.step.source.cursor)
    elif attempt.has_intervals and (extracted.read.dated_rows or not extracted.read.latest):
        version = ROW_INTERVAL
    rewrites = _writes_every_row(extracted, target)

    ours, theirs = (
        f"SELECT {key}, {side} AS __dpone__staged, {0 if rewrites else digest} AS __dpone__row,"
        f" {version} AS __dpone__version FROM {table}"
        for side, table in ((1, schema.sql(staged)), (0, held))
    )
    touched = [staged, *filter(None, [deletes.gone])]
    near = " UNION ALL ".join(map(attempt.keys_of, touched))
    rows = sum(scratch.rows[table] for table in touched)
    if narrowed := not deletes.all_unstaged and scratch.slice_count(near, rows) == 1:
        theirs += f" WHERE {attempt.key_in(near)}"
    rows = 2 * rows if narrowed else scratch.rows[staged] + target.rows

    gone = "max(__dpone__staged) = 0" if narrowed or deletes.all_unstaged else "0"
    differs = "max(__dpone__staged) = 1"
    if not rewrites:
        differs += " AND (count() != 2 OR groupBitXor(__dpone__row) != 0)"
    if version != "0":
        new, old = (f"maxOrNullIf(__dpone__version, __dpone__staged = {n})" for n in (1, 0))
        differs += f" AND NOT ifNull({old} > {new}, 0)"
    both = f"{ours} UNION ALL {theirs}"
    count = scratch.slice_count(ours if narrowed else both, rows)
    selects = [
        f"SELECT {key}, {gone} AS __dpone__gone, countIf(__dpone__staged = 0) AS __dpone__held"
        f" FROM {each} GROUP BY {key} HAVING __dpone__gone OR {differs}"
        for each in scratch.slices(both, unique_key, count)
    ]
    for each in attempt.key_ranges(deletes.gone) if deletes.gone and not narrowed else ():
        selects.append(f"SELECT {key}, 1, count() FROM {held} WHERE {each} GROUP BY {key}")
    return selects


def _writes_every_row(extracted: Extracted, target: ExistingTable) -> bool:
    """Whether the staged rows are written without a comparison with the target's."""
    if extracted.attempt.step.target.strategy.keeps_history:  # That would add equal versions.
        return False
    if extracted.attempt.shape.added:  # New lineage columns are filled in that way.
        return True
    # Comparing many rows of a large table reads all of it, and nearly all of these differ.
    many = extracted.staged.rows > _MANY_ROWS and target.rows > LARGE_ROWS
    return many and extracted.read.by in ("log", "row versions")


def _summary(target: Target) -> str:
    deleting = " and delete the missing keys" if target.strategy.delete_missing else ""
    return f"merge on {', '.join(target.strategy.unique_key)}{deleting}"


STRATEGY = LoadStrategy(
    ReadPlan(incremental=True, by_key=True),
    with_intervals(merge),
    _summary,
    keeps="without delete_missing, a merge keeps keys that leave the source",
)
