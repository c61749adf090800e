"""Keeps a table that was dropped or emptied from coming back with only a part of its rows."""

from dataclasses import replace

from dpone.contracts.errors import Exit, failure
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.publish.lock import Lock
from dpone.runtime.request import Request
from dpone.runtime.target.journal import Entry, latest_entry
from dpone.runtime.target.state import TargetState
from dpone.runtime.views.census import lacks_rows


def with_lost_entry(request: Request, lock: Lock, target: TargetState) -> TargetState:
    """The same target, which counts as `lost` only if this load must answer for its old rows."""
    strategy, options = request.step.target.strategy, request.options
    keeps_rows = strategy.mode != "full_refresh" and not strategy.delete_missing
    answers = keeps_rows and not (options.full_refresh or options.replay)
    return replace(target, lost=_lost_entry(request, lock, target) if answers else None)


def _lost_entry(request: Request, lock: Lock, target: TargetState) -> Entry | None:
    """None too if a DELETE or a TTL took the rows."""
    table, lost = target.table, target.lost
    if not (target.entry.sequence or (table and table.rows)):
        entry = latest_entry(lock.state, str(request.step.target.table))
        return entry if request.writer_name in entry.writers else None
    if not (table and lost) or table.contents.last_delete > lost.last_delete:
        return None
    expired = table.info.expires_rows and not lacks_rows(lock.scratch.schema, table, lost.views)
    return None if expired else lost


def require_rows_back(request: Request, extracted: Extracted, target: TargetState) -> None:
    """A merge that reads all of its source is right as it is.

    Files are left to their ledger, unless other processes will find the table filled again.
    """
    sink, read, rows = request.step.target, extracted.read, extracted.staged.read
    if not (target.lost and rows < target.lost.rows):
        return
    has_files = any("ledger" in (each.position or ()) for each in target.lost.writers.values())
    is_partial = sink.strategy.mode == "incremental_append" or read.covers != "everything"
    if sink.shared if has_files else is_partial:
        raise failure(
            "DPONE_TARGET_LOST",
            f"{sink.table} was dropped or emptied. It had {target.lost.rows:,} rows, and this run"
            f" would bring back {rows:,}.",
            "Restore the table. To start again from what this run reads, add --full-refresh, and"
            " then backfill any other intervals.",
            stage="gates",
            exit_code=Exit.SAFETY,
        )
