"""The column that orders a key's versions by their intervals, where no cursor does."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache

import pyarrow as pa

from dpone.contracts.plan import FileSource, Step
from dpone.contracts.run import Interval
from dpone.runtime.clickhouse import sql
from dpone.runtime.sources.changes import ROW_FILE, ROW_INTERVAL, Read
from dpone.runtime.sources.field import Field
from dpone.runtime.sources.interval_paths import path_times
from dpone.runtime.sources.registry import history_of, ledger_of
from dpone.runtime.sources.source import Column, Reader

_COLUMN = Column(ROW_INTERVAL, "Nullable(DateTime64(3, 'UTC'))", "time", bookkeeping=True)
_TIME = pa.timestamp("ms", "UTC")

ReadColumns = Callable[[Sequence[Column]], Read]


def with_interval_column(step: Step, reader: Reader, columns: Sequence[Column]) -> Sequence[Column]:
    """A table whose keys are unique has no old versions, so its last read is always the newest."""
    sink, history = step.target, history_of(reader)
    if not columns or step.source.cursor or sink.strategy.mode not in ("incremental_merge", "scd2"):
        return columns
    key = [c.name for c in columns if sink.name_of(c.name) in sink.strategy.unique_key]
    if history and history.row_version(key) is not None:
        return columns
    return [*(column for column in columns if column.name != ROW_INTERVAL), _COLUMN]


def read_with_interval(
    step: Step, reader: Reader, fields: Sequence[Field], interval: Interval, start: ReadColumns
) -> Read:
    """`start` reads the columns that the source has."""
    columns = [field.source for field in fields if field.source != _COLUMN]
    if len(columns) == len(fields):
        return start(columns)
    if isinstance(step.source, FileSource) and ledger_of(reader):
        return _by_path(step.source, getattr(reader, "owner", ""), columns, interval, start)
    last = interval.end.astimezone(UTC) - timedelta(milliseconds=1)
    read = replace(start(columns), latest=last)
    stamp = min(last, datetime.now(UTC).replace(microsecond=0))  # No row is newer than its read.
    if not callable(select := read.rows):
        time = pa.scalar(stamp, _TIME)
        return replace(
            read, rows=(b.append_column(ROW_INTERVAL, pa.repeat(time, len(b))) for b in select)
        )
    value = f"CAST('{stamp:%F %T.%f}', {sql.literal(_COLUMN.type or '')}) AS {ROW_INTERVAL}"
    rows = f"SELECT *, {value} FROM ({select(sql.names(column.name for column in columns))})"
    return replace(read, rows=lambda values: f"SELECT {values} FROM ({rows})")


def _by_path(
    source: FileSource, owner: str, columns: list[Column], interval: Interval, start: ReadColumns
) -> Read:
    """A long interval may read any few of its files, so each has the time in its own path."""
    from dpone.runtime.sources.file.pattern import Pattern

    times = path_times(source.path, interval)
    patterns = [(path, Pattern(path), time) for path, time in reversed(times.items())]

    @cache
    def time_of(name: str) -> datetime:
        found = (
            time
            for path, pattern, time in patterns
            if name.startswith(pattern.folder) and (name == path or pattern.matches(name))
        )
        return next(found, interval.start)

    def dated(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            files = batch.column(ROW_FILE).dictionary_encode()
            each = [time_of(name.removeprefix(owner)) for name in files.dictionary.to_pylist()]
            yield batch.append_column(ROW_INTERVAL, pa.array(each, _TIME).take(files.indices))

    others = [column for column in columns if column.name != ROW_FILE]
    read = start([*others, Column(ROW_FILE, "String", "text")])
    assert not callable(read.rows)
    return replace(read, rows=dated(read.rows), latest=max(times.values()), dated_rows=True)
