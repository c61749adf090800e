"""What in a step decides whether it goes on from a checkpoint, and what that checkpoint rests on.

The runtime stores digests of these facts, and reads everything when one differs. A deploy compares
the same facts between two releases. They leave out keys at their defaults, so that a key which a
later release adds resets nothing; and their values and order must never change.
"""

from typing import Any

from dpone.contracts.connectors import connector
from dpone.contracts.document import without_defaults
from dpone.contracts.plan import Step, Target
from dpone.contracts.predicates import is_row_local

# Each key is worded for the message "<key> changed".
Facts = dict[str, Any]

# The keys of a sink after whose change a file may give other rows.
_SHAPING = ("column_types", "on_out_of_range", "lineage", "column_names", "rename", "mask")
# The keys of a source that leave each file's rows as they are.
_NOT_READING = (
    "path",
    "interval_paths",
    "bucket",
    "lookback_seconds",
    "on_rewrite",
    "on_late_file",
    "allow_gaps",
)


def must_miss_nothing(step: Step) -> bool:
    """True for a mirror, and for a load with no cursor: each run must see every change."""
    return step.target.strategy.delete_missing or not step.source.cursor


def trusts_cursor(step: Step) -> bool:
    """An update may leave a cursor alone, so a mirror goes by one only if it is told to."""
    return step.source.changes == "cursor" or not must_miss_nothing(step)


def may_use_cursor(step: Step) -> bool:
    """A table's rowversion needs no trust, but only the source knows that the cursor is one."""
    source, ref = step.source, step.source.connection
    return trusts_cursor(step) or bool(ref and source.table and connector(ref.type).rowversion)


def may_use_log(step: Step) -> bool:
    source, ref = step.source, step.source.connection
    return bool(ref and source.changes == "log" and is_row_local(source.predicate, ref.type))


def may_use_versions(step: Step) -> bool:
    source = step.source
    if not (source.table and source.connection) or trusts_cursor(step):
        return False
    if not connector(source.connection.type).row_versions:
        return False
    steady = is_row_local(source.predicate, source.connection.type)
    return steady and (source.changes == "log" or not judges_the_read(step))


def judges_the_read(step: Step) -> bool:
    """Whether a gate needs all of the source's rows, so that unchanged ones must be read too."""
    return any(gate.type in ("min_rows", "custom_sql") for gate in step.gates)


def row_facts(step: Step, origin: object, columns: object) -> Facts:
    """After a change to one of these, the rows already loaded may not be the database's.

    `origin` says which database that is, and `columns` how each of its columns is converted.
    """
    source, target = without_defaults(step.source), step.target
    source.pop("lookback_seconds", None)
    source.pop("changes", None)
    mapping = {"column_names": target.column_names, "rename": target.rename, "mask": target.mask}
    return {
        "the source": source,
        "the source's address": origin,
        "a column's conversion": columns,
        "the strategy": target.strategy.mode,
        "unique_key": target.strategy.unique_key,
        **(mapping if target.maps_columns else {}),
        "lineage": target.lineage,
    }


def version_facts(step: Step, by_versions: bool) -> Facts:
    """A new gate must check the old rows too, which row versions and logs would skip."""
    return {"a gate, or how changes are found,": by_versions and without_defaults(step.gates)}


def log_facts(step: Step) -> dict[str, str]:
    """A log does not repeat the deletes that were ignored before `delete_missing` was set."""
    return {"pipeline deletes": str(step.target.strategy.delete_missing)}


def file_facts(step: Step, owner: str) -> Facts:
    """After a change to one of these, a file may give other rows. `owner` shares the target."""
    source, sink = without_defaults(step.source), without_defaults(step.target)
    for key in _NOT_READING:
        source.pop(key, None)
    shaping = {key: sink[key] for key in _SHAPING if key in sink}
    # Rows that had expired may now be kept.
    shaping |= {"ttl": step.target.design.ttl} if step.target.design.ttl else {}
    return {
        "the source": source,
        "a column's conversion, or the ttl,": shaping,
        "the strategy": without_defaults(step.target.strategy),
        "the target's writers": owner,
    }


def ttl_changes(before: str | None, target: Target) -> bool:
    """Whether the TTL has changed, so that rows which had expired may now be kept."""
    return before not in (None, target.design.ttl) and bool(target.design.ttl or not target.shared)
