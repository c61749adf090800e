"""What a merge with no cursor does with the interval that gave each row."""

from dataclasses import replace

from dpone.contracts.errors import Exit, failure
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.tables import TableInfo
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.extract.lineage import is_current_row
from dpone.runtime.gates import examples
from dpone.runtime.sources.changes import ROW_INTERVAL
from dpone.runtime.strategies.strategy import NO_JOIN_NULLS, Change, Rows
from dpone.runtime.target.state import ExistingTable

_NEW, _OLD = (f"maxIf({ROW_INTERVAL}, __dpone__staged = {side})" for side in (1, 0))
_EQUAL = "groupBitXor(__dpone__row) = 0"


def require_no_later_version(extracted: Extracted, target: ExistingTable) -> None:
    """SQL may give an old version of a key, or a current row that has moved to this interval."""
    attempt, read = extracted.attempt, extracted.read
    if read.dated_rows or not read.latest:
        return
    end = f"toDateTime64('{read.latest:%F %T.%f}', 3, 'UTC')"
    keys = _pairs(extracted, target.info, f"NOT {_EQUAL} AND {_OLD} > {end}")
    if shown := examples(attempt, keys, attempt.step.target.strategy.unique_key):
        raise failure(
            "DPONE_INTERVAL_CONFLICT",
            f"A later interval gave other values for keys of this one, and no incremental_column"
            f" says which are newer: {shown}.",
            "Set source.options.incremental_column to a column that grows with each version of a"
            " row. If the rows have moved from one interval to another, run one that spans both.",
            stage="gates",
            exit_code=Exit.SAFETY,
        )


def superseded(extracted: Extracted, info: TableInfo) -> list[str]:
    """Queries for the keys whose row a run would keep, because a later file gave it."""
    if not (extracted.attempt.has_intervals and extracted.read.dated_rows):
        return []
    return _pairs(extracted, info, f"NOT {_EQUAL} AND {_OLD} > __dpone__later")


def restamped(extracted: Extracted, target: ExistingTable, change: Change) -> Change:
    """A row that a later interval gives unchanged takes that interval, and keeps all else.

    Otherwise a backfill of an interval between the two would replace it.
    """
    attempt, info = extracted.attempt, target.info
    if attempt.shape.added and not attempt.step.target.strategy.keeps_history:
        return change  # The merge writes every row.
    schema, scratch, key = attempt.schema, attempt.scratch, attempt.key
    unique_key = attempt.step.target.strategy.unique_key
    later = f"ifNull({_OLD} < __dpone__later, __dpone__later IS NOT NULL)"
    selects = _pairs(extracted, target.info, f"{_EQUAL} AND {later}")
    if not selects:
        return change
    types = attempt.shape.columns
    columns = [f"{sql.name(name)} {types[name].text}" for name in unique_key]
    columns.append(f"__dpone__later {types[ROW_INTERVAL].text}")
    keys = scratch.select_into("restamped", selects, f"({key})", ", ".join(columns))
    if not (count := scratch.rows[keys]):
        return change
    ranges = attempt.key_ranges(keys)
    remove = [f"({each}) AND {is_current_row(attempt.step.target)}" for each in ranges]
    stored = [name for name, column in info.columns.items() if not column.computed]
    values = ", ".join("__dpone__later" if n == ROW_INTERVAL else sql.name(n) for n in stored)
    same = f"{sql.row(unique_key)} AS __dpone__key"  # A join would not match NULL with NULL.
    again = [
        f"SELECT {values} FROM (SELECT *, {same} FROM {schema.sql(info.name)} WHERE {held}) AS t"
        f" LEFT ANY JOIN (SELECT {same}, __dpone__later FROM {schema.sql(keys)} WHERE {each}) AS s"
        f" USING __dpone__key {NO_JOIN_NULLS}"
        for held, each in zip(remove, ranges, strict=True)
    ]
    return replace(
        change,
        add=[*change.add, Rows(stored, again, count)],
        remove=[*change.remove, *remove],
        deleted=change.deleted or 0,
        matching=(change.matching or 0) + count,
    )


def _pairs(extracted: Extracted, info: TableInfo, condition: str) -> list[str]:
    """Queries for keys that are both staged and in the target, with the staged row's interval."""
    attempt, staged, key = extracted.attempt, extracted.staged.table, extracted.attempt.key
    digest = f"reinterpretAsUInt128({sql.row(field.name for field in attempt.compared)})"
    ours, theirs = (
        f"SELECT {key}, {side} AS __dpone__staged, {digest} AS __dpone__row, {ROW_INTERVAL}"
        f" FROM {table}"
        for side, table in ((1, attempt.schema.sql(staged)), (0, attempt.current(info.name)))
    )
    return [
        f"SELECT {key}, {_NEW} AS __dpone__later FROM ({ours} WHERE {each} UNION ALL {theirs}"
        f" WHERE {each}) GROUP BY {key} HAVING count() = 2 AND {condition}"
        for each in (attempt.key_ranges(staged) if attempt.scratch.rows[staged] else ())
    ]
