"""partition_replace: the staged rows take the place of some partitions, or of one interval."""

from collections.abc import Sequence
from datetime import datetime

from dpone.contracts.design import AGGREGATING
from dpone.contracts.errors import Exit, failure
from dpone.contracts.run import Interval
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.tables import TableInfo, partitions_of
from dpone.runtime.extract.attempt import Attempt
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.extract.means import ReadPlan
from dpone.runtime.sources.clickhouse import within
from dpone.runtime.sources.field import Field
from dpone.runtime.sources.interval import bound, in_utc, next_midnight, zone_of
from dpone.runtime.sources.scan import cursor_field
from dpone.runtime.sources.source import Window
from dpone.runtime.strategies.strategy import Change, LoadStrategy, all_rows
from dpone.runtime.strategies.whole_days import require_whole_days
from dpone.runtime.target.journal import Writer
from dpone.runtime.target.state import ExistingTable


def replace_part(extracted: Extracted, target: ExistingTable, writer: Writer) -> Change:
    """With a cursor, an interval is replaced whatever the size of a partition."""
    attempt, staged, covers = extracted.attempt, extracted.staged.table, extracted.read.covers
    interval, inside = covers if isinstance(covers, Interval) else None, covered_rows(extracted)
    times = [n for n, c in target.info.columns.items() if c.partitions and c.type.temporal]
    time = attempt.step.source.cursor if inside else next(iter(times), None)
    if interval and time and target.info.columns[time].type.family == "date":
        require_whole_days(attempt, staged, target.info.name, time, interval)
    if inside:
        _require_cursor_unfolded(attempt, target.info)
        return _replace_rows(attempt, staged, inside)
    partitions = partitions_of(attempt.schema, staged)
    if interval and time:
        _require_partitions_match(extracted, target.info, partitions, time, interval)
    return _replace_rows(attempt, staged, partitions=partitions)


def covered_rows(extracted: Extracted) -> str | None:
    """The condition for the target's rows of the interval that was read, if a cursor tells."""
    attempt, staged, covers = extracted.attempt, extracted.staged.table, extracted.read.covers
    cursor = cursor_field(attempt.step, attempt.shape.fields)
    if not (cursor and cursor.type.temporal) or isinstance(covers, str):
        return None
    if isinstance(covers, Interval):
        return _selected_rows(attempt, cursor, covers, staged)
    # A value that was clamped may lie outside the window that it was read from.
    inside = within(covers, cursor.type, zone_of(cursor, attempt.server))
    return _or_staged(attempt, inside, cursor, staged)


def _require_cursor_unfolded(attempt: Attempt, table: TableInfo) -> None:
    cursor, target = attempt.step.source.cursor or "", attempt.step.target
    apart = cursor in table.sorted_by or target.strategy.unique_key
    if table.family in AGGREGATING and not apart:
        raise failure(
            "DPONE_TARGET_ENGINE_UNSUPPORTED",
            f"{target.table} adds up rows with different {cursor}, so one interval's cannot be"
            " replaced.",
            f"Add {cursor} to its sort key, or remove incremental_column.",
            stage="publish",
            exit_code=Exit.SAFETY,
        )


def _replace_rows(
    attempt: Attempt, staged: str, where: str | None = None, partitions: Sequence[str] = ()
) -> Change:
    """The staged rows take the place of those `where`, and of the `partitions`."""
    # A key that moved here from elsewhere leaves its old place.
    remove = attempt.key_ranges(staged) if attempt.key else []
    if where:
        first, *others = remove or ["0"]
        remove = [f"{where} OR {first}", *(f"{o} AND NOT ifNull({where}, 0)" for o in others)]
    rows = all_rows(attempt, staged)
    return Change([rows], remove, partitions, rows.count)


def _require_partitions_match(
    extracted: Extracted, base: TableInfo, partitions: Sequence[str], time: str, interval: Interval
) -> None:
    """The `partitions` that have staged rows must hold the SQL's `interval`, and nothing else."""
    attempt, staged = extracted.attempt, extracted.staged.table
    schema, table, name = attempt.schema, attempt.step.target.table, sql.name(time)
    fix = f"Set source.options.incremental_column: {time} to replace exactly the interval."
    start, end = (f"toDateTime({int(t.timestamp())})" for t in (interval.start, interval.end))
    outside = f"({name} < {start} OR {name} >= {end})"
    if base.columns[time].type.family == "date":
        outside = f"({name} < toDate({start}) OR {name} > toDate({end} - 1))"
    if looks_past := schema.count(staged, outside):
        # The SQL then stands for all the days that it gave.
        day, ours = f"toDate32({name})", schema.sql(staged)
        first, last = (f"(SELECT {edge}({day}) FROM {ours})" for edge in ("min", "max"))
        outside += f" AND ({day} < {first} OR {day} > {last})"
    if partitions and (lost := schema.count(base.name, f"{base.within(partitions)} AND {outside}")):
        raise failure(
            "DPONE_PARTITION_WIDER_THAN_INTERVAL",
            f"The SQL selects one interval, but its partitions of {table} also hold {lost:,} rows"
            " from outside it, which would be lost.",
            fix,
            stage="publish",
            exit_code=Exit.SAFETY,
        )
    # A file that is gone has been archived, and its rows stay.
    if looks_past or not extracted.read.current or time not in attempt.shape.names:
        return
    inside = _selected_rows(attempt, attempt.shape.field(time), interval, staged)
    if stale := schema.count(base.name, f"({inside}) AND NOT {base.within(partitions)}"):
        # They are not deleted, since the SQL may pick its rows by another column.
        raise failure(
            "DPONE_PARTITION_EMPTIED",
            f"The SQL gave no rows for partitions in which {table} has {stale:,} rows of this"
            " interval, so those would stay.",
            f"{fix} If the source has purged them, leave this interval as it is.",
            stage="publish",
            exit_code=Exit.SAFETY,
        )


def _selected_rows(attempt: Attempt, field: Field, interval: Interval, staged: str) -> str:
    """The condition for the target's rows that `staged` stands for, when SQL chose the interval.

    That SQL decides about NULLs and part days, so of those only what it gave counts.
    """
    start, end = in_utc(interval)
    if field.source_type.family == "date":
        start, end = next_midnight(start), _earliest_date(attempt, interval.end)
    window = Window(field.source, bound(field, start), bound(field, end))
    name, ours = sql.name(field.name), attempt.schema.sql(staged)
    inside = within(window, field.type, zone_of(field, attempt.server), nulls=False)
    condition = _or_staged(attempt, inside, field, staged)
    if field.type.nullable and attempt.schema.count(staged, f"{name} IS NULL"):
        row = sql.row(attempt.shape.names)
        condition += (
            f" OR {name} IS NULL AND {row} IN (SELECT {row} FROM {ours} WHERE {name} IS NULL)"
        )
    return condition


def _or_staged(attempt: Attempt, inside: str, field: Field, staged: str) -> str:
    """Widens a condition on the cursor to the values that staged rows have outside it."""
    name, ours = sql.name(field.name), attempt.schema.sql(staged)
    return f"{inside} OR {name} IN (SELECT {name} FROM {ours} WHERE NOT {inside})"


def _earliest_date(attempt: Attempt, moment: datetime) -> datetime:
    """The moment's date in the westmost zone in which the source's SQL may count its days."""
    client, text = attempt.schema.client, sql.literal(attempt.step.source.model_dump_json())
    named = client.query(
        "SELECT time_zone FROM system.time_zones WHERE time_zone LIKE '%/%'"
        f" AND position({text}, time_zone) > 0"
    )
    zones = ["UTC", attempt.server.default_zone, *(zone for (zone,) in named)]
    instant = f"toDateTime({int(moment.timestamp())})"
    dates = ", ".join(f"toDate({instant}, {sql.literal(zone)})" for zone in zones)
    return datetime.fromisoformat(attempt.schema.value(f"SELECT toString(least({dates}))"))


STRATEGY = LoadStrategy(
    ReadPlan(by_interval=True, by_partition=True),
    replace_part,
    lambda _: "replace the partitions that were read",
    keeps="partition_replace keeps partitions that leave the source",
    rewrites=True,
)
