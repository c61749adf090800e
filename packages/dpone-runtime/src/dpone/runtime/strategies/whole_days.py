"""Refuses to replace whole days with the rows of an interval that covers only a part of them."""

import re
from datetime import time, timedelta

from dpone.contracts.connectors import connector
from dpone.contracts.errors import Exit, failure
from dpone.contracts.plan import ConnectionRef, Source
from dpone.contracts.run import Interval
from dpone.runtime.clickhouse import sql
from dpone.runtime.extract.attempt import Attempt
from dpone.runtime.sources.interval import in_utc

# What stands before or after a moment that SQL rounds to a day or more.
_BEFORE = re.compile(
    r"(date(32)?|day|week|month|quarter|year|yyyymm(dd)?)'?\s*[(,]\s*(\w*\(\s*)*$", re.IGNORECASE
)
_AFTER = re.compile(
    r"'Date(32)?'|((?!\b(and|or)\b)[^,<>=])*((::\s*|\bas\s+)date\b|,\s*interval 1 day)",
    re.IGNORECASE,
)


def require_whole_days(
    attempt: Attempt, staged: str, target: str, column: str, interval: Interval
) -> None:
    """`column` is the date by which the target's rows are replaced."""
    start, end = in_utc(interval)
    if start.time() == end.time() == time() or not _cuts_days(attempt.step.source, interval):
        return
    schema, name = attempt.schema, sql.name(column)
    days = f"SELECT DISTINCT {name} FROM {schema.sql(staged)} WHERE {name} IS NOT NULL"
    # A day on which the clocks go forward is an hour short.
    if timedelta(schema.value(f"SELECT count() FROM ({days})"), -3600) <= end - start:
        return
    if held := schema.count(target, f"{name} IN ({days})"):
        raise failure(
            "DPONE_PARTITION_WIDER_THAN_INTERVAL",
            f"The run reads a part of a day, but {column} is a date, so all {held:,} rows that"
            f" {attempt.step.target.table} has for those days would be replaced.",
            "Set source.options.incremental_column to a column that has the time of day. Or read"
            " whole days, by casting interval_start to a date, or with no %H in a path.",
            stage="publish",
            exit_code=Exit.SAFETY,
        )


def _cuts_days(source: Source, interval: Interval) -> bool:
    """Whether a path names an hour, or SQL uses the interval's start without rounding it."""
    cuts = ["%H" in path for path in source.paths]
    parts = {"seconds": int(interval.start.timestamp()), "type": ""}

    def look(ref: ConnectionRef, text: str) -> str:
        spelling = (connector(ref.type).syntax.moment or "").replace("{type})", "")
        start = spelling.format(in_utc(interval)[0], **parts)
        for found in re.finditer(re.escape(start), text) if start else ():
            cuts.append(
                not (_BEFORE.search(text, 0, found.start()) or _AFTER.match(text, found.end()))
            )
        return text

    source.rewritten(look)
    return any(cuts)
