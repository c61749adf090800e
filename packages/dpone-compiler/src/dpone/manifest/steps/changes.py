"""`source.options.changes`, refused wherever it would do nothing."""

from dpone.contracts.connectors import CONNECTORS, connector
from dpone.contracts.plan import Source, Target
from dpone.manifest.steps.interval import reads_an_interval
from dpone.manifest.steps.scope import Scope

_KEYS = ("source", "options", "changes")


def check_changes(scope: Scope, source: Source, target: Target) -> None:
    if source.changes and (why := _useless(source, target)):
        scope.refuse(_KEYS, *why)


def _useless(source: Source, target: Target) -> tuple[str, str] | None:
    """The cause and the remedy."""
    if source.paths:
        return "Only a database's rows can be loaded by their changes.", "Remove `changes`."
    if target.strategy.mode not in ("incremental_merge", "scd2"):
        fix = "Use `mode: incremental_merge` with a `unique_key`, or remove `changes`."
        return f"{target.strategy.mode} does not apply changes to rows.", fix
    if source.changes == "cursor":
        if not source.cursor:
            return "No cursor is named.", "Add `incremental_column`, or remove `changes`."
        return None
    if not (facts := connector(source.connections[0].type)).change_log:
        having = ", ".join(name for name, row in CONNECTORS.items() if row.change_log)
        return f"dpone reads no log of {facts.type}, only of {having}.", "Remove `changes`."
    if not source.table:
        fix = "Mirror its tables, and run the query in ClickHouse. Or remove `changes`."
        return "A log has the changes of tables, and none of a query.", fix
    if reads_an_interval(source):
        return "The predicate selects one interval, which is read whole.", "Remove `changes`."
    if masked := sorted(target.mask.keys() & target.strategy.unique_key):
        why = f"The log's keys are kept in ClickHouse, where {masked[0]} would be in clear."
        fix = "Remove `changes`, and then any set-up with `dpone changes drop unused --apply`."
        return why, f"{fix} Or merge on a key that is not masked."
    if source.cursor:
        return "The log takes the place of the cursor.", "Remove `incremental_column`."
    return None
