"""The keys of a process: its source, its sink and its place among the others."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, model_validator

from dpone.contracts.connectors import CONNECTORS
from dpone.contracts.plan import Mask, OutOfRange
from dpone.manifest.grammar.files import FileKeys
from dpone.manifest.grammar.sql import Hooks, Quality, Query
from dpone.manifest.grammar.values import (
    Address,
    Block,
    Count,
    Duration,
    Label,
    Name,
    Names,
    Text,
    checked,
    key,
    matching,
)
from dpone.manifest.reading.marked import Map
from dpone.manifest.reading.problems import Invalid, choose
from dpone.manifest.sql.types import check_type

_POLICIES = get_args(OutOfRange)


def _policies(value: Any) -> Any:
    for column, policy in value.items() if isinstance(value, dict) else [("", value)]:
        if policy not in _POLICIES:
            message = f"The policy{column and f' of {column}'} is not a known one."
            raise Invalid(message, choose(str(policy or ""), _POLICIES))
    return value


def _null_as_word(data: dict[str, Any], name: str) -> Any:
    """An unquoted `null` names the policy; a key with nothing after it does not."""
    blank = isinstance(data, Map) and data.marks[name].written in ("", "~")
    return "null" if data[name] is None and not blank else data[name]


def _masks(value: Any) -> Any:
    return {n: _null_as_word(value, n) for n in value} if isinstance(value, dict) else value


Masks = Annotated[dict[str, Mask], BeforeValidator(_masks)]
Policies = Annotated[OutOfRange | dict[str, OutOfRange], BeforeValidator(_policies)]
ClickHouseType = Annotated[Name, checked(check_type)]
ConnectionName = Annotated[
    Text,
    matching(
        r"\w[\w.-]{0,199}",
        "This is not the name of a connection.",
        "Write a name, such as warehouse, and describe it in environments/dev.yaml.",
    ),
]


class TableName(Block):
    schema_name: Address = key("The schema, or in ClickHouse the database.", alias="schema")
    name: Address = key("The table's name.")


class Connected(Block):
    connection_ref: ConnectionName | None = key("A connection that environments describe.", None)
    connection_type: Literal["airflow"] | None = key("Goes with connection_id.", None)
    connection_id: ConnectionName | None = key("An Airflow connection ID.", None)


class SourceOptions(FileKeys):
    incremental_column: Name | None = key("The cursor. Without it, a run reads everything.", None)
    lookback: Duration | None = key("How far behind the watermark to read again; 15m.", None)
    changes: Literal["log", "cursor"] | None = key(
        "Find changes in the source's log, or let a mirror trust its cursor to show every update.",
        None,
    )
    columns: Names | None = key("Load only these columns.", None, min_length=1)
    exclude_columns: Names = key("Load all columns but these.", [])
    custom_predicate: Name | None = key("A condition on rows, in the source's SQL.", None)
    query: Query | None = key("Read the result of a query instead of a table.", None)
    hooks: Hooks | None = key("SQL to run around the load.", None)


class Source(Connected):
    type: Literal[*CONNECTORS, "file"] = key("The kind of source.")  # type: ignore[valid-type]
    table: TableName | None = key("The table or view to read; with a query, a name for it.", None)
    path: Name | None = key("A file or pattern, under the environment's file_root.", None)
    options: SourceOptions = key("What to read, and how.", SourceOptions.model_construct())


class Strategy(Block):
    mode: Literal[
        "full_refresh",
        "incremental_append",
        "incremental_merge",
        "partition_replace",
        "scd2",
        "view",
    ] = key("How rows reach the target. With view, ClickHouse SQL is stored in their place.")
    unique_key: Names = key("The column or columns that identify a row.", [])
    allow_empty: bool = key(
        "Let an empty source empty the target, or an interval's pattern match no file.", False
    )
    delete_missing: bool = key("Remove, or under scd2 close, keys that left the source.", False)
    overwrite_type: Literal["exchange"] | None = key("How a full refresh is published.", None)


class SchemaEvolution(Block):
    mode: Literal["additive", "strict"] = key("Whether new source columns are added.", "additive")
    on_missing_column: Literal["fail", "keep", "drop"] = key(
        "For a column that the source has lost. If unset, a full refresh drops dpone's own.", "fail"
    )


class Lineage(Block):
    enabled: bool = key("Whether lineage columns are added.", True)
    preset: Literal["minimal", "standard"] = key("Which __dpone__ columns to add.", "standard")


class DeadLetters(Block):
    enabled: bool = key("Whether bad rows are set aside instead of failing the run.", True)
    max_records_per_run: Count = key("The most rows that one run may set aside.", 100)


class Audit(Block):
    enabled: bool = key("Whether each load is recorded in the audit tables.", True)
    state_schema: Name = key("The database for watermarks and the audit.", "etl_state")


class LoadGovernance(Block):
    enabled: bool = key("With false, loads are not audited. Gates always run.", True)
    finalization_phase: Literal["pre_finalize"] = key(
        "When gates run: always before the target changes.", "pre_finalize"
    )
    audit: Audit = key("The record of loads.", Audit.model_construct())


class SinkOptions(Block):
    order_by: Names | None = key("The target's sort key: columns or expressions.", None)
    partition_by: Name | None = key("The target's partition expression.", None)
    engine: Name | None = key("MergeTree, or its Replacing, Summing or Aggregating kind.", None)
    ttl: Name | None = key("When rows expire, as in ordered_on + INTERVAL 2 YEAR.", None)
    codecs: dict[str, Name] = key("Compression by column, as in ZSTD(3).", {})
    indexes: dict[Name, Name] = key("Skipping indexes by name, as in status TYPE set(10).", {})
    settings: dict[str, bool | int | float | str] = key("The table's MergeTree settings.", {})
    column_types: dict[str, ClickHouseType] = key("ClickHouse types, by column.", {})
    column_names: Literal["snake_case"] | None = key("How the target spells column names.", None)
    rename: dict[str, Name] = key("The target's name for a column, by the source's.", {})
    mask: Masks = key("Columns that arrive as a keyed hash, or as null.", {})
    on_out_of_range: Policies = key(
        "What to do with a value that its type cannot hold; for all columns, or by column.", "fail"
    )
    schema_evolution: SchemaEvolution = key(
        "What to do when the source's columns change.", SchemaEvolution.model_construct()
    )
    materialized_views: Literal["maintain", "insert", "bypass", "fail"] = key(
        "For views that read the target: keep their tables in step with it, only ever add to"
        " them, let them miss the rows, or refuse to load.",
        "maintain",
    )
    lineage: Lineage | None = key("Columns that say which load brought each row.", None)
    dlq: DeadLetters | None = key("The dead-letter queue.", None)
    load_governance: LoadGovernance = key("Audit and state.", LoadGovernance.model_construct())
    hooks: Hooks | None = key("SQL to run around the load.", None)

    @model_validator(mode="before")
    @classmethod
    def _null_policy(cls, data: Any) -> Any:
        if not isinstance(data, dict) or "on_out_of_range" not in data:
            return data
        policy = _null_as_word(data, "on_out_of_range")
        if isinstance(policy, dict):
            policy = {column: _null_as_word(policy, column) for column in policy}
        return {**data, "on_out_of_range": policy}


class Sink(Connected):
    type: Literal["clickhouse"] = key("Always clickhouse.")
    table: TableName = key("The target, as {schema: …, name: …}; it is created when missing.")
    strategy: Strategy = key("How rows reach the target, such as {mode: full_refresh}.")
    contract: Name | None = key("An ODCS v3 file that fixes the target's columns.", None)
    options: SinkOptions = key("The target's layout and policies.", SinkOptions.model_construct())


class Execution(Block):
    visibility: Literal["inline", "task", "group"] = key("How Airflow shows the process.", "inline")


class Process(Block):
    name: Label = key("The process's name, unique in its pipeline.")
    description: Text | None = key("What the table holds. It becomes the table's comment.", None)
    source: Source = key("Where rows come from.")
    sink: Sink = key("Where rows go.")
    quality: Quality | None = key("Checks on the rows.", None)
    depends_on: Names = key("Processes to run first, beyond those whose targets this reads.", [])
    execution: Execution | None = key("How the process is run.", None)
