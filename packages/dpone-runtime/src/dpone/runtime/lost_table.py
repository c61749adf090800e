"""Keeps a table that was dropped or emptied from coming back with only a part of its rows."""

from dataclasses import replace

from dpone.contracts.errors import Exit, failure
from dpone.contracts.lexer import tokenize
from dpone.contracts.plan import Step
from dpone.contracts.writes import effect_of
from dpone.runtime.extract.extract import Extracted
from dpone.runtime.publish.lock import Lock
from dpone.runtime.request import Request
from dpone.runtime.sources.cursor import watermark
from dpone.runtime.target.journal import Entry, Writer, entry_of_dropped
from dpone.runtime.target.state import TargetState
from dpone.runtime.views.census import lacks_rows
from dpone.runtime.views.history import past_watermark


def with_lost_entry(request: Request, lock: Lock, target: TargetState) -> TargetState:
    """The same target, which counts as `lost` only if this load must answer for its old rows."""
    strategy, options = request.step.target.strategy, request.options
    mirrors = strategy.delete_missing and not strategy.keeps_history
    answers = strategy.mode != "full_refresh" and not mirrors
    answers &= not (options.full_refresh or options.replay)
    lost = _lost_entry(request, lock, target) if answers else None
    return replace(target, lost=None if lost and _empties_itself(request.step) else lost)


def _empties_itself(step: Step) -> bool:
    """An ALTER that drops old partitions, or a view that reads the table, does not."""
    hooks = [
        h for h in (*step.pre_hooks, *step.post_hooks) if h.connection == step.target.connection
    ]
    for statement in (each for hook in hooks for each in hook.statements):
        effect, words = (
            effect_of(statement),
            [t.word for t in tokenize(statement, "clickhouse")[:3]],
        )
        if step.target.table in effect.changes and words[0] in ("TRUNCATE", "DROP", "EXCHANGE"):
            return True
        if step.target.table in effect.creates and "REPLACE" in words:
            return True
    return False


def _lost_entry(request: Request, lock: Lock, target: TargetState) -> Entry | None:
    """None too if a DELETE or a TTL took the rows."""
    table, lost = target.table, target.lost
    if not (target.entry.sequence or (table and table.rows)):
        entry = entry_of_dropped(lock.state, str(request.step.target.table))
        return entry.for_writer(request.writer_name, request.step.target) if entry.rows else None
    if not (table and lost) or table.contents.last_delete > lost.last_delete:
        return None
    expired = table.info.expires_rows and not lacks_rows(lock.scratch.schema, table, lost.views)
    return None if expired else lost


def require_rows_back(request: Request, extracted: Extracted, target: TargetState) -> None:
    if not target.lost:
        return
    back = _rows_back(request, extracted, target.lost)
    if back is None or back < target.lost.rows:
        brings = "this run may not bring them all back"
        brings = brings if back is None else f"this run would bring back {back:,}"
        raise failure(
            "DPONE_TARGET_LOST",
            f"{request.step.target.table} was dropped or emptied. It had {target.lost.rows:,} rows,"
            f" and {brings}.",
            "Restore the table. To start again from what this run reads, add --full-refresh, and"
            " then backfill any other intervals. If it is emptied before every load, use `mode:"
            " full_refresh`.",
            stage="gates",
            exit_code=Exit.SAFETY,
        )


def _rows_back(request: Request, extracted: Extracted, lost: Entry) -> int | None:
    """None for a history or an interval, and if nothing tells an append's old rows from new ones.

    Files have their ledger, and a model's inputs are tables that have this guard themselves.
    """
    strategy, read, staged = request.step.target.strategy, extracted.read, extracted.staged
    if strategy.keeps_history or (read.current and read.covers != "everything"):
        return None
    if strategy.mode != "incremental_append" or not read.current:
        return staged.read
    attempt, now = extracted.attempt, extracted.checkpoint or {}
    then = lost.writers.get(request.writer_name, Writer()).position or {}
    if not (watermark(then) and then["signature"] == now.get("signature")):
        return staged.read if callable(read.rows) else None
    # A row whose cursor is in the future is past both watermarks.
    new = f"{past_watermark(attempt, then)} AND NOT {past_watermark(attempt, now)}"
    return staged.read - attempt.schema.count(staged.table, new)
