"""Leaves one staged row for each key."""

from dataclasses import replace

from dpone.contracts.errors import failure
from dpone.runtime.clickhouse import sql
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.gates import examples, repeated
from dpone.runtime.sources.changes import ROW_INTERVAL


def one_row_per_key(extracted: Extracted) -> Extracted:
    """Of a key's staged rows, keep that of the last cursor or interval. Fail if neither decides."""
    attempt, staged = extracted.attempt, extracted.staged
    step, schema, scratch, key = attempt.step, attempt.schema, attempt.scratch, attempt.key
    columns, ours = step.target.strategy.unique_key, schema.sql(staged.table)
    if staged.distinct_keys:
        return extracted
    twice = repeated(attempt, f"SELECT {key} FROM {ours}", columns, staged.rows)
    if not (shown := examples(attempt, twice, columns)):
        return extracted
    why = "no incremental_column says which row is newer"
    if version := ROW_INTERVAL if attempt.has_intervals else step.source.cursor:
        by_age = f"PARTITION BY {key} ORDER BY {sql.name(version)} DESC NULLS LAST"
        written = sql.names(attempt.shape.columns)
        slices = scratch.sliced(f"SELECT {written} FROM {ours}", columns, staged.rows)

        def newest(numbering: str, rows: str) -> str:
            return f"SELECT * FROM {rows} QUALIFY {numbering}() OVER ({by_age}) = 1"

        differ = f"GROUP BY {key} HAVING uniqExact({sql.row(attempt.shape.names)}) > 1"
        tied = [f"SELECT {key} FROM ({newest('rank', rows)}) {differ}" for rows in slices]
        if not (shown := examples(attempt, tied, columns)):
            winners = scratch.create("winners", f"AS {ours}")
            for rows in slices:
                scratch.insert(winners, newest("row_number", rows), attempt.shape.columns)
            schema.catch_up(winners)
            scratch.require_whole(staged.table)
            scratch.drop(staged.table)
            return replace(extracted, staged=replace(staged, table=winners))
        why = f"differing rows share their {version}" if step.source.cursor else why
    fix = "Remove the repeats, or add to unique_key the columns that tell those rows apart."
    if step.source.paths and not version:
        fix += (
            " If later files update earlier ones, set source.options.incremental_column to a"
            " column or a key=value folder that grows with them, or put the interval in the path."
        )
    message = f"The source repeats a key, and {why}: {shown}."
    raise failure("DPONE_DUPLICATE_KEY", message, fix, stage="gates")
