"""Refuses a target that a swap would be wrong for."""

from collections.abc import Sequence

from dpone.contracts.design import engine_fault
from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.plan import Target
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.tables import TableInfo
from dpone.runtime.target.contents import Contents, require_stored


def require_swappable(
    schema: Schema, info: TableInfo, feeders: Sequence[str], target: Target
) -> None:
    """`feeders` are the materialized views that write into it."""
    require_stored(schema, info.name, info.definition)
    if target.strategy.mode == "view":
        return
    _check_engine(info, target)
    require_replicated_alike(schema, info)
    if info.views and target.materialized_views == "fail":
        raise _refusal(
            "DPONE_MATERIALIZED_VIEW",
            f"The materialized view {info.views[0]} reads {target.table}, and the pipeline says"
            " `materialized_views: fail`.",
            "Remove that key, and dpone keeps the view's table up to date. Or drop the view.",
        )
    if feeders:
        raise _refusal(
            "DPONE_MATERIALIZED_VIEW",
            f"The materialized view {feeders[0]} writes into {target.table}; a swap would lose"
            " its rows.",
            "Give the pipeline a table of its own.",
        )


def require_attached(schema: Schema, name: str, contents: Contents) -> None:
    """Detached parts belong to the old table, and would be dropped with it."""
    if not contents.detached:
        return
    part, reason = min(contents.detached.items(), key=lambda each: (not each[1], each[0]))
    alter, quoted = f"ALTER TABLE {schema.sql(name)}", sql.literal(part)
    discard = f"{alter} DROP DETACHED PART {quoted} SETTINGS allow_drop_detached = 1"
    others = len(contents.detached) - 1
    raise _refusal(
        "DPONE_DETACHED_PARTS",
        f"{schema.table(name)} has the detached part {part}"
        + f", which the server set aside as {reason}" * bool(reason)
        + f", and {others:,} more in system.detached_parts" * bool(others)
        + ". A swap would destroy those rows.",
        "Repair and attach the part, or restore a backup. Or, if the source still has those rows,"
        f" give it up, and the next run reads everything:\n    {discard}"
        if reason
        else "Bring it back with the first statement, or give it up with the second:"
        f"\n    {alter} ATTACH PART {quoted}\n    {discard}",
    )


def require_all_visible(schema: Schema, info: TableInfo) -> None:
    """A row that dpone cannot see would be loaded twice, or dropped with its partition."""
    name = info.name
    unmasked = "apply_deleted_mask = 0" + ", final = 0" * (info.family != "MergeTree")
    # A background merge can remove deleted rows between the two counts.
    for _ in range(3):
        [(visible,)], [(stored,)] = schema.ask(
            f"SELECT count() FROM {schema.sql(name)} SETTINGS {unmasked}",
            f"SELECT sum(rows) FROM system.parts WHERE {schema.holding(name)} AND active"
            " AND NOT startsWith(partition_id, 'patch-')",
        )
        if visible >= stored:
            return
    raise _refusal(
        "DPONE_TARGET_ROWS_HIDDEN",
        f"A row policy or filter hides {stored - visible:,} of the {stored:,} rows of"
        f" {schema.table(name)} from dpone's user, so they cannot be compared with the source.",
        f"Let that user see every row: CREATE ROW POLICY dpone ON {schema.sql(name)} USING 1 TO"
        f" {sql.name(schema.client.endpoint.username or 'default')}, and take it out of any"
        " restrictive policy or filter.",
    )


def changed_meanwhile(target: Target, what: str) -> DponeError:
    return _refusal(
        "DPONE_TARGET_CHANGED",
        f"Something else {what} {target.table} during this run, and a swap would undo that.",
        "Stop the other writer and run again. The table was left as that writer has it.",
    )


def _check_engine(info: TableInfo, target: Target) -> None:
    """The engine and sort key that count are those which the table is about to have."""
    family, strategy = target.design.family or info.family, target.strategy
    if not info.family.endswith("MergeTree"):
        family = info.family
    sort_key = [part.strip("`") for part in target.order_by or info.sorted_by]
    if fault := engine_fault(family, strategy.mode, strategy.unique_key, sort_key):
        message = f"{target.table} uses the {family} engine, which {fault[0]}."
        raise _refusal("DPONE_TARGET_ENGINE_UNSUPPORTED", message, fault[1])


def require_replicated_alike(schema: Schema, info: TableInfo) -> None:
    """A copy of the table must reach the same replicas as the table."""
    if schema.kind == "Shared":
        return
    replicated = info.engine.startswith(("Replicated", "Shared"))
    if schema.replicated and not replicated:
        cause = "is not replicated, so the replicas hold different rows"
        fix = "Make it a ReplicatedMergeTree, or load into a new table."
    elif replicated and "{uuid}" not in info.engine_full:
        cause = "has a fixed Keeper path, which its replacement could not share"
        fix = "Recreate it with {uuid} in the path, or load into a new table."
    elif replicated and not schema.replicated:
        cause = "is replicated, and a swap would reach only this replica"
        fix = "Set the connection's `cluster`, or use a Replicated database."
    else:
        return
    raise _refusal("DPONE_TOPOLOGY_UNSUPPORTED", f"{schema.table(info.name)} {cause}.", fix)


def _refusal(code: str, message: str, fix: str) -> DponeError:
    return failure(code, message, fix, stage="publish", exit_code=Exit.SAFETY)
