"""A process's target, refusing keys that would do nothing or lose rows under its strategy."""

from dpone.contracts.files import INTERVAL_IN_PATH, has_wildcards
from dpone.contracts.plan import Strategy, Table, Target
from dpone.manifest.grammar.process import Process
from dpone.manifest.reading.marked import Key
from dpone.manifest.sql.statements import expression
from dpone.manifest.steps.design import design_of
from dpone.manifest.steps.scope import Scope

STRATEGY, OPTIONS = ("sink", "strategy"), ("sink", "options")


def target_of(scope: Scope, process: Process) -> Target:
    sink, options = process.sink, process.sink.options
    governance, lineage, dlq = options.load_governance, options.lineage, options.dlq
    evolution = options.schema_evolution
    if not governance.enabled and "enabled" in governance.audit.model_fields_set:
        keys = (*OPTIONS, "load_governance", "audit")
        scope.unused(keys, governance.audit, ("enabled",), "while load_governance is off")
    order_by = options.order_by and [
        _expression(scope, text, "order_by", index) for index, text in enumerate(options.order_by)
    ]
    return Target(
        connection=scope.connection("sink", sink),
        table=Table(schema_name=sink.table.schema_name, name=sink.table.name),
        strategy=_strategy(scope, process),
        order_by=None if order_by is None else tuple(order_by),
        partition_by=options.partition_by
        and _expression(scope, options.partition_by, "partition_by"),
        design=design_of(scope, process),
        column_types={
            name: options.column_types[name].strip() for name in sorted(options.column_types)
        },
        on_out_of_range=options.on_out_of_range or "fail",
        schema_evolution=evolution.mode,
        on_missing_column=evolution.on_missing_column,
        loses_no_column=evolution.on_missing_column == "fail"
        and "on_missing_column" in evolution.model_fields_set,
        materialized_views=options.materialized_views,
        lineage=lineage.preset if lineage and lineage.enabled else None,
        max_rejected_rows=dlq.max_records_per_run if dlq and dlq.enabled else None,
        state_schema=governance.audit.state_schema,
        audit=governance.enabled and governance.audit.enabled,
    )


def _expression(scope: Scope, text: str, *keys: Key) -> str:
    with scope.at(*OPTIONS, *keys):
        return expression(text, "clickhouse")
    return text


def _strategy(scope: Scope, process: Process) -> Strategy:
    strategy, reading = process.sink.strategy, process.source.options
    mode, why = strategy.mode, f"under {strategy.mode}"
    if mode == "full_refresh":
        names = ("incremental_column", "lookback") if reading.incremental_column else ()
        scope.unused(("source", "options"), reading, names, f"{why}, which reads every row")
    else:
        scope.unused(STRATEGY, strategy, ("overwrite_type",), why)
        if not (strategy.delete_missing or _lists_intervals(process.source.path or "")):
            scope.unused(STRATEGY, strategy, ("allow_empty",), f"{why}, which keeps the old rows")
        if reading.incremental_column and mode == "partition_replace":
            scope.unused(("source", "options"), reading, ("lookback",), why)
        elif reading.incremental_column and process.source.type == "file":
            scope.unused(("source", "options"), reading, ("lookback",), "for files, read whole")
    if mode not in ("incremental_merge", "scd2"):
        scope.unused(STRATEGY, strategy, ("delete_missing",), why)
    elif not strategy.unique_key:
        fix = "Add `unique_key`: the column, or the list of columns, that identifies a row."
        scope.require(
            (*STRATEGY, "unique_key"),
            f"{'A history' if mode == 'scd2' else 'A merge'} needs a key.",
            fix,
        )
    if mode == "incremental_append":
        scope.unused(STRATEGY, strategy, ("unique_key",), f"{why}; incremental_merge uses it")
    elif process.source.type == "file":
        scope.unused(("source", "options"), reading, ("on_rewrite",), why)
    if process.source.type == "file" and (ordered := _why_no_file_is_late(process)):
        scope.unused(("source", "options"), reading, ("on_late_file",), ordered)
    if process.source.type == "file" and not INTERVAL_IN_PATH.search(process.source.path or ""):
        scope.unused(
            ("source", "options"), reading, ("allow_gaps",), "with no interval in the path"
        )
    if mode == "partition_replace" and not process.sink.options.partition_by:
        fix = "Add `partition_by`, such as toYYYYMM(ordered_on)."
        scope.require((*OPTIONS, "partition_by"), "partition_replace needs partitions.", fix)
    return Strategy(
        mode=mode,
        unique_key=tuple(strategy.unique_key),
        allow_empty=strategy.allow_empty or mode == "view",
        delete_missing=strategy.delete_missing,
    )


def _why_no_file_is_late(process: Process) -> str | None:
    strategy, source = process.sink.strategy, process.source
    if strategy.mode not in ("incremental_merge", "scd2"):
        return f"under {strategy.mode}"
    if strategy.delete_missing:
        return "with delete_missing, which reads every file"
    if source.options.incremental_column or INTERVAL_IN_PATH.search(source.path or ""):
        return "where a cursor or an interval says which row is newer"
    return None


def _lists_intervals(path: str) -> bool:
    """Whether each interval has a pattern of its own, which may match no file."""
    return bool(INTERVAL_IN_PATH.search(path)) and has_wildcards(path)
