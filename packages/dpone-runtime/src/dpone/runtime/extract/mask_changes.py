"""What a masked process has loaded before: which columns, and under which masks."""

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.plan import Target
from dpone.runtime.clickhouse import sql
from dpone.runtime.request import Request
from dpone.runtime.sources.masks import HASH_PATTERN
from dpone.runtime.target.state import TargetState


def known_columns(sink: Target, target: TargetState) -> set[str]:
    """The columns that are not new to this process. A shared table's may be another's."""
    others = sink.shared and target.entry.writers
    return {*target.writer.columns, *(target.info.columns if target.info and not others else ())}


def require_same_masks(request: Request, target: TargetState) -> None:
    """Refuses to keep rows that were masked otherwise, or not at all.

    Where the journal says nothing, the values themselves tell.
    """
    sink, before, now = request.step.target, target.writer.masks, request.columns.masks
    # The rows of a shared table may all be another process's.
    if before == now or not target.info or (sink.shared and not target.writer.columns):
        return
    for name in sorted({*before, *now}):
        old, new = before.get(name), now.get(name)
        if old == new or name not in target.info.columns:
            continue
        if request.options.replay:
            raise _changed(
                f"The mask of {name} has changed since its rows were rejected.",
                "Run the pipeline, and then replay.",
            )
        text = f"toString({sql.name(name)})"
        hashed = f" AND NOT match({text}, '{HASH_PATTERN}')" if not old and new != "null" else ""
        stale = f"SELECT 1 FROM {sql.table(sink.table)} WHERE {text} != ''{hashed} LIMIT 1"
        if request.client.query(stale):
            raise _mixed(request, name, old, new)


def _mixed(request: Request, name: str, old: str | None, new: str | None) -> DponeError:
    sink, rekeyed = request.step.target, old and new and "null" not in (old, new)
    held = "hashes under another mask_key" if rekeyed else "hashes" if old else "values in clear"
    fixes = ["Restore the earlier mask_key."] if rekeyed else []
    if not (sink.shared or sink.strategy.keeps_history):
        fixes.append("To load the table anew, with only the rows that the source still has, run")
        fixes.append("with --full-refresh.")
    if name in sink.strategy.unique_key:
        fixes.append("To keep the old rows, load into another table.")
    else:
        fixes.append("To keep every row, and lose only this column's old values, first run:")
        fixes.append(f"ALTER TABLE {sql.table(sink.table)} DROP COLUMN {sql.name(name)}")
    message = f"The mask of {name} has changed, and the rows of {sink.table} still hold {held}."
    return _changed(message, " ".join(fixes))


def _changed(message: str, fix: str) -> DponeError:
    return failure("DPONE_MASK_CHANGED", message, fix, stage="stage", exit_code=Exit.SAFETY)
