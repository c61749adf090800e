"""scd2: a merge that closes the rows which it would replace or delete, and so keeps history."""

from dataclasses import replace

from dpone.contracts.plan import VALID_FROM, VALID_TO, Target
from dpone.runtime.clickhouse import sql
from dpone.runtime.extract.attempt import Attempt
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.extract.means import ReadPlan
from dpone.runtime.strategies.incremental_merge import merge
from dpone.runtime.strategies.strategy import Change, LoadStrategy, Rows, with_intervals
from dpone.runtime.target.journal import Writer
from dpone.runtime.target.state import ExistingTable


def add_versions(extracted: Extracted, target: ExistingTable, writer: Writer) -> Change:
    """A key's current version ends at the instant at which its next one starts."""
    attempt, change = extracted.attempt, merge(extracted, target, writer)
    if not change.add:
        return change
    table, [new] = attempt.schema.sql(target.info.name), change.add
    now = _instant(attempt, table)
    opened = [f"SELECT * REPLACE ({now} AS {VALID_FROM}) FROM ({each})" for each in new.selects]
    ending = [f"({keys}) AND {VALID_TO} IS NULL" for keys in change.remove]
    stored = [name for name, column in target.info.columns.items() if not column.computed]
    values = ", ".join(now if name == VALID_TO else sql.name(name) for name in stored)
    closed = Rows(
        stored,
        [f"SELECT {values} FROM {table} WHERE {each}" for each in ending],
        sum(attempt.schema.count(target.info.name, each) for each in ending),
    )
    return replace(
        change, add=[replace(new, selects=opened), closed], remove=ending, matching=closed.count
    )


def _instant(attempt: Attempt, table: str) -> str:
    """When the read began, unless an earlier run's clock was ahead: versions must stay in order."""
    latest = attempt.schema.value(
        f"SELECT toUnixTimestamp64Micro(toDateTime64(max(ifNull({VALID_TO}, {VALID_FROM})), 6))"
        f" FROM {table}"
    )
    started = round(attempt.started.timestamp() * 1_000_000)
    return f"fromUnixTimestamp64Micro(toInt64({max(started, latest + 1)}), 'UTC')"


def _summary(target: Target) -> str:
    closing = " and close the missing keys" if target.strategy.delete_missing else ""
    return f"add a version for each changed {', '.join(target.strategy.unique_key)}{closing}"


STRATEGY = LoadStrategy(
    ReadPlan(incremental=True, by_key=True),
    with_intervals(add_versions),
    _summary,
    keeps="without delete_missing, a key that leaves the source stays current",
)
