"""Keeps a table that was dropped or emptied from coming back with only a part of its rows."""

from dataclasses import replace

from dpone.contracts.errors import Exit, failure
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.publish.lock import Lock
from dpone.runtime.request import Request
from dpone.runtime.target.journal import Entry, latest_entry
from dpone.runtime.target.state import TargetState
from dpone.runtime.views.census import lacks_rows
from dpone.runtime.views.history import past_watermark


def with_lost_entry(request: Request, lock: Lock, target: TargetState) -> TargetState:
    """The same target, which counts as `lost` only if this load must answer for its old rows."""
    strategy, options = request.step.target.strategy, request.options
    mirrors = strategy.delete_missing and not strategy.keeps_history
    answers = strategy.mode != "full_refresh" and not mirrors
    answers &= not (options.full_refresh or options.replay)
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
    if not (target.lost and target.lost.rows):
        return
    back = _rows_back(request, extracted, target.lost)
    if back is None or back < target.lost.rows:
        brings = "the source may no longer give them all"
        brings = brings if back is None else f"this run would bring back {back:,}"
        raise failure(
            "DPONE_TARGET_LOST",
            f"{request.step.target.table} was dropped or emptied. It had {target.lost.rows:,} rows,"
            f" and {brings}.",
            "Restore the table. To start again from what this run reads, add --full-refresh, and"
            " then backfill any other intervals.",
            stage="gates",
            exit_code=Exit.SAFETY,
        )


def _rows_back(request: Request, extracted: Extracted, lost: Entry) -> int | None:
    """None for a history's versions, and if nothing tells an append's old rows from new ones.

    Files have their ledger, and a model's inputs are tables that have this guard themselves.
    """
    step, attempt, staged = request.step, extracted.attempt, extracted.staged
    if step.target.strategy.keeps_history:
        return None
    if step.target.strategy.mode != "incremental_append" or not extracted.read.current:
        return staged.read
    writer = lost.writers.get(request.writer_name)
    if newer := past_watermark(attempt, writer.position if writer else None):
        return staged.read - attempt.schema.count(staged.table, newer)
    return staged.read if callable(extracted.read.rows) else None
