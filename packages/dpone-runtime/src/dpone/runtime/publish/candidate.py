"""Builds the candidate: the target as it will be, under another name."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import groupby, zip_longest

from dpone.contracts.run import Interval
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.mutations import delete_rows
from dpone.runtime.clickhouse.tables import TableInfo
from dpone.runtime.extract.attempt import Attempt
from dpone.runtime.extract.extract import Extracted, empty_source, partial_source
from dpone.runtime.extract.staging_table import stages_as_target
from dpone.runtime.publish.redefine import copy_of, empty_successor, evolved, log_changes
from dpone.runtime.publish.sums import require_sums_fit
from dpone.runtime.publish.swap import CANDIDATE
from dpone.runtime.strategies.strategy import Change, LoadStrategy, Rows, all_rows
from dpone.runtime.target.state import ExistingTable, TargetState

# Up to this size, writing the rows that stay is quicker than a DELETE, and leaves no mask to read.
REWRITE_BYTES = 8 << 20


@dataclass(frozen=True)
class Candidate:
    table: str
    written: int
    deleted: int = 0
    updated: int = 0


def build_candidate(
    extracted: Extracted, strategy: LoadStrategy, target: TargetState
) -> Candidate | None:
    """None if the target would stay as it is."""
    attempt, staged, replaces = extracted.attempt, extracted.staged.table, extracted.plan.replaces
    existing = target.table
    _require_enough(extracted, existing, replaces)
    log_changes(attempt, target)
    if stages_as_target(attempt.step.target, target, replaces=replaces):
        return Candidate(staged, attempt.scratch.rows[staged])
    if existing is None or replaces:
        name, rows = empty_successor(attempt, CANDIDATE, target), all_rows(attempt, staged)
        _fill(attempt, name, [rows], rows.count)
        require_sums_fit(attempt, name, staged, target.info, copied=False)
        return Candidate(name, rows.count)
    # Rows compare only in the same columns and types, so a target that evolves does so first.
    if copy := evolved(attempt, target, existing, staged):
        existing, extracted = copy, replace(extracted, publishable=False)
    change = strategy.change(extracted, existing, target.writer)
    if change.updated or (extracted.plan.by_key and change.written < extracted.staged.rows):
        extracted.read.on_known_keys(extracted.checkpoint or {}, change.updated)
    if extracted.publishable and (change.written or change.deleted):
        return Candidate(staged, change.written, change.deleted or 0, change.updated)
    removed = _rows_to_remove(attempt, existing.info, change)
    if not (copy or change.written or removed):
        return None
    deleted = removed.total() if change.deleted is None else change.deleted
    table = _changed(attempt, existing, change, removed)
    require_sums_fit(attempt, table, staged, target.info, copied=bool(copy))
    return Candidate(table, change.written, deleted, change.updated)


def _require_enough(extracted: Extracted, existing: ExistingTable | None, replaces: bool) -> None:
    """A source that is empty, or gives one interval, must not wipe the target by accident."""
    step, rows = extracted.attempt.step, extracted.attempt.scratch.rows
    staged, asked = extracted.staged.table, step.target.strategy
    empty = not rows[staged] if replaces else extracted.deletes.source_is_empty
    at_stake = asked.mode == "full_refresh" or (existing and existing.contents.stored_rows)
    if empty and at_stake and not asked.allow_empty:
        raise empty_source(step)
    rebuilding = replaces and asked.mode != "full_refresh"
    partial = isinstance(extracted.read.covers, Interval)
    if existing and rebuilding and partial and rows[staged] < existing.rows:
        raise partial_source(
            f"--full-refresh would leave {rows[staged]:,} of the {existing.rows:,} rows of"
            f" {step.target.table}",
            "Pass an interval that spans all its history. To keep less, drop the table first.",
        )


def _rows_to_remove(attempt: Attempt, base: TableInfo, change: Change) -> Counter[str]:
    """How many rows the change takes out of each partition."""
    # Under a profile's `final`, a row would hide its older versions from the strategy's count.
    if change.matching is not None and base.family == "MergeTree" and not base.partition_key:
        return +Counter(all=change.matching)
    dropped = base.within(change.partitions)
    conditions = [f"({each}) AND NOT {dropped}" for each in change.remove]
    unfolded = "" if base.family == "MergeTree" else " SETTINGS final = 0"
    counts: Counter[str] = Counter()
    for condition in conditions + [dropped] * bool(change.partitions):
        counts += Counter(
            dict(
                attempt.schema.client.query(
                    f"SELECT {base.partition_id}, count() FROM {attempt.schema.sql(base.name)}"
                    f" WHERE {condition} GROUP BY ALL{unfolded}"
                )
            )
        )
    return counts


def _changed(attempt: Attempt, base: ExistingTable, change: Change, removed: Counter[str]) -> str:
    """A copy of `base` with the change made. Partitions that lose no row are hard links."""
    schema, info, sizes = attempt.schema, base.info, base.contents.partitions
    name, add = copy_of(attempt, CANDIDATE, info), list(change.add)
    kept = sorted(sizes.keys() - set(change.partitions))
    touched = [partition for partition in kept if partition in removed]
    copyable = info.keeps_every_row and not any(c.computed for c in info.columns.values())
    if (
        touched
        and copyable
        and len(change.remove) == 1
        and sum(sizes[p] for p in touched) < REWRITE_BYTES
    ):
        staying = (
            f"SELECT {sql.names(info.columns)} FROM {schema.sql(info.name)}"
            f" WHERE {info.within(touched)} AND NOT ifNull({change.remove[0]}, 0)"
        )
        add.append(Rows(list(info.columns), [staying], 0))
    elif touched:
        # A DELETE works on every part that the table has, so the other partitions come after it.
        schema.link(name, info.name, touched)
        for condition in change.remove:
            # A lightweight delete would have to drop projections, or change the table's settings.
            delete_rows(schema, name, condition, lightweight=not info.has_projections)
            # No count of all rows can vouch for a table that folds or expires them.
            if not info.keeps_every_row and (left := schema.count(name, condition)):
                raise attempt.scratch.miscount(base.rows + left, base.rows)
    schema.link(name, info.name, [partition for partition in kept if partition not in removed])
    _fill(attempt, name, add, base.rows - removed.total() + sum(rows.count for rows in add))
    return name


def _fill(attempt: Attempt, table: str, add: list[Rows], due: int) -> None:
    """Rows of the same columns share statements, so that they make fewer parts."""
    for columns, group in groupby(add, key=lambda rows: rows.columns):
        for selects in zip_longest(*(rows.selects for rows in group)):
            union = " UNION ALL ".join(f"({select})" for select in selects if select)
            attempt.scratch.insert(table, f"SELECT * FROM ({union})", columns)
    attempt.scratch.rows[table] = due
