"""The Plan: a pipeline as resolved, secret-free steps, the same in every environment."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from dpone.contracts.connectors import CLICKHOUSE
from dpone.contracts.design import Design
from dpone.contracts.files import FileOptions
from dpone.contracts.lexer import quoted
from dpone.contracts.model import Model
from dpone.contracts.names import snake_case

OutOfRange = Literal["fail", "clamp", "null"]
Mask = Literal["hash", "null"]
Engine = Literal["sql", "polars", "pandas", "pyspark"]
Scalar = bool | int | float | str
Bound = Literal[">=", ">", "<=", "<"]
FileKind = Literal["manifest", "fragment", "sql_file", "columns", "contract", "python"]
GateType = Literal[
    "not_null",
    "unique",
    "accepted_values",
    "min_rows",
    "freshness",
    "row_count_reconciliation",
    "custom_sql",
    "relationships",
    "max_shrink",
]
# When a version of a row in a history began and ended. A current one has no end.
VALID_FROM, VALID_TO = "__dpone__valid_from", "__dpone__valid_to"


class Table(Model):
    schema_name: str
    name: str

    def __str__(self) -> str:
        return f"{self.schema_name}.{self.name}"


class ConnectionRef(Model):
    """A connection by name. With `airflow`, the name is an Airflow connection ID."""

    name: str
    type: str
    airflow: bool = False

    @property
    def is_clickhouse(self) -> bool:
        return self.type == CLICKHOUSE.type


NewSql = Callable[[ConnectionRef, str], str]
NewTable = Callable[[ConnectionRef, Table], Table]


class _Source(Model):
    """What any source can be asked. Only `dpone.runtime.sources` tests for a source's class.

    The answers of a Python step cover its inputs.
    """

    cursor: str | None = None
    lookback_seconds: int = 900
    changes: Literal["log", "cursor"] | None = None
    columns: tuple[str, ...] | None = None
    exclude_columns: tuple[str, ...] = ()
    hashed: tuple[str, ...] = Field(default=(), description="Columns that come masked already.")

    runs_python: ClassVar[bool] = False

    @property
    def stored(self) -> Sequence["StoredSource"]:
        """The tables, queries and files that its rows come from."""
        return [self]  # type: ignore[list-item]

    @property
    def all_functions(self) -> list["Function"]:
        """The implementations of its step, and of the steps that feed that."""
        return []

    @property
    def staged_queries(self) -> list["QuerySource"]:
        """The SQL of those of its steps whose inputs may need staging."""
        return [function.query for function in self.all_functions if function.query]

    @property
    def connections(self) -> list[ConnectionRef]:
        return list(dict.fromkeys(filter(None, (s.connection or s.bucket for s in self.stored))))

    @property
    def file_options(self) -> FileOptions:
        """How its files are read. None is set for any other source."""
        return self if isinstance(self, FileOptions) else FileOptions()

    @property
    def paths(self) -> list[str]:
        """The file patterns that it reads."""
        return [each.path for each in self.stored if each.path is not None]

    @property
    def tables(self) -> list[tuple[ConnectionRef, Table]]:
        """The tables that it reads, each with its connection."""
        return []

    @property
    def logical_steps(self) -> list[str]:
        """For a plan: the logical steps that it runs itself, once it is `implemented`."""
        return []

    def as_query(self) -> "QuerySource | None":
        """Its rows as one ClickHouse SELECT with the predicate in it; None if it cannot be one."""
        return None

    def is_sql_on(self, ref: ConnectionRef) -> bool:
        """Whether SQL on that connection can read it with no staging, once it is `implemented`."""
        query = self.as_query()
        return bool(query and query.connection == ref)

    def with_only_sql(self) -> "Source | None":
        """A logical step without its other implementations. None if it has none in SQL."""
        return None

    def rewritten(self, sql: NewSql, table: NewTable = lambda _, same: same) -> Self:
        """A copy with each query, predicate and source table passed through these functions."""
        return self

    def implemented(self, preferred: Sequence[Engine]) -> "Source":
        """A copy with one implementation left for each logical step."""
        return self  # type: ignore[return-value]

    def with_inputs(self, source_of: Callable[["Port"], "Source"]) -> Self:
        """A copy whose inputs are fed by other sources."""
        return self


class TableSource(_Source):
    kind: Literal["table"] = "table"
    connection: ConnectionRef
    table: Table
    predicate: str | None = None

    written_at: ClassVar = ("table",)  # Its keys in a pipeline, under `source`.
    path: ClassVar[None] = None
    bucket: ClassVar[None] = None
    sql: ClassVar[None] = None
    inputs: ClassVar[tuple["Port", ...]] = ()

    @property
    def label(self) -> str:
        return f"{self.connection.type} {self.table}"

    @property
    def tables(self) -> list[tuple[ConnectionRef, Table]]:
        return [(self.connection, self.table)]

    def as_query(self) -> "QuerySource | None":
        sql = f"SELECT * FROM {quoted(self.table.schema_name)}.{quoted(self.table.name)}"
        sql += f" WHERE {self.predicate}" if self.predicate else ""
        return QuerySource(connection=self.connection, sql=sql, reads=(self.table,)).as_query()

    def rewritten(self, sql: NewSql, table: NewTable = lambda _, same: same) -> Self:
        ref = self.connection
        predicate = self.predicate and sql(ref, self.predicate)
        return self.model_copy(update={"table": table(ref, self.table), "predicate": predicate})


class QuerySource(_Source):
    """One rendered, read-only statement with no trailing semicolon."""

    kind: Literal["query"] = "query"
    connection: ConnectionRef
    sql: str
    predicate: str | None = None
    reads: tuple[Table, ...] = ()
    server_side: bool = Field(default=False, description="Refuse to move rows through the client.")
    stages: tuple[str, ...] = Field(default=(), description="The logical steps nested in it.")

    written_at: ClassVar = ("options", "query")
    path: ClassVar[None] = None
    bucket: ClassVar[None] = None
    table: ClassVar[None] = None
    inputs: ClassVar[tuple["Port", ...]] = ()

    @property
    def label(self) -> str:
        reads = f" of {', '.join(map(str, self.reads))}" if self.reads else ""
        return f"{self.connection.type} query{reads}"

    @property
    def tables(self) -> list[tuple[ConnectionRef, Table]]:
        return [(self.connection, table) for table in self.reads]

    @property
    def logical_steps(self) -> list[str]:
        return [f"{', '.join(self.stages)}: sql, in one statement"] if self.stages else []

    def as_query(self) -> "QuerySource | None":
        sql = f"SELECT * FROM ({self.sql}) WHERE {self.predicate}" if self.predicate else self.sql
        return self.model_copy(update={"sql": sql}) if self.connection.is_clickhouse else None

    def rewritten(self, sql: NewSql, table: NewTable = lambda _, same: same) -> Self:
        ref = self.connection
        predicate = self.predicate and sql(ref, self.predicate)
        reads = tuple(table(ref, each) for each in self.reads)
        changes = {"sql": sql(ref, self.sql), "predicate": predicate, "reads": reads}
        return self.model_copy(update=changes)


class FileSource(FileOptions, _Source):
    """Files in a `bucket`, or else under the bindings' `file_root`."""

    kind: Literal["file"] = "file"
    path: str
    bucket: ConnectionRef | None = None
    interval_paths: tuple[str, ...] = Field(default=(), description="A run fills these in.")

    written_at: ClassVar = ("path",)
    connection: ClassVar[None] = None
    table: ClassVar[None] = None
    sql: ClassVar[None] = None
    predicate: ClassVar[None] = None
    inputs: ClassVar[tuple["Port", ...]] = ()

    @property
    def label(self) -> str:
        return f"file {self.path}"


class DataColumn(Model):
    """A column under contract. Its ClickHouse type says whether it may be NULL."""

    name: str
    type: str
    values: tuple[str, ...] = Field(default=(), description="If any, the only ones allowed.")
    bounds: dict[Bound, str] = {}


class Port(Model):
    """An input of a Python step, and the name of the source, step or sink that feeds it."""

    name: str
    feeder: str
    source: "Source"
    columns: tuple[DataColumn, ...]


class Function(Model):
    """With `batches` it is called for each batch of the first input, else once for all rows."""

    engine: Engine
    name: str
    batches: bool = False
    portable: bool = Field(default=False, description="Spark runs it only where it is preferred.")
    query: QuerySource | None = Field(
        default=None, description="For sql: it reads the ports by name, on the target's server."
    )


class PythonSource(_Source):
    """The `output` of the logical step `name`, from one of the `functions` or from `query`."""

    kind: Literal["python"] = "python"
    name: str
    inputs: tuple[Port, ...]
    parameters: dict[str, Scalar | list[Scalar]] = {}
    decimals: tuple[str, ...] = Field(default=(), description="Parameters whose text is exact.")
    output: str
    model: tuple[DataColumn, ...]
    parts: dict[str, tuple[DataColumn, ...]] = Field(
        default={},
        description="Outputs in one table: `model` is the output's name, then their columns.",
    )
    functions: tuple[Function, ...]
    query: QuerySource | None = None
    code_sha256: str

    runs_python: ClassVar[bool] = True
    connection: ClassVar[None] = None
    table: ClassVar[None] = None
    predicate: ClassVar[None] = None

    @property
    def label(self) -> str:
        return f"python step {self.name}"

    @property
    def stored(self) -> Sequence["StoredSource"]:
        return [each for port in self.inputs for each in port.source.stored]

    @property
    def all_functions(self) -> list[Function]:
        return [*(f for port in self.inputs for f in port.source.all_functions), *self.functions]

    @property
    def tables(self) -> list[tuple[ConnectionRef, Table]]:
        queries = filter(None, [self.query, *self.staged_queries])
        sources = [*(port.source for port in self.inputs), *queries]
        return list(dict.fromkeys(each for source in sources for each in source.tables))

    @property
    def logical_steps(self) -> list[str]:
        [function] = self.functions
        if function.query:
            ref = function.query.connection
            moved = [port.feeder for port in self.inputs if not port.source.is_sql_on(ref)]
            staged = f", with {', '.join(moved)} staged there first" if moved else ""
            return [f"{self.name}: {function.name} on {ref.name}{staged}"]
        rows = "batch by batch" if function.batches else "on all rows at once"
        return [f"{self.name}: {function.name}() in {function.engine}, {rows}"]

    def as_query(self) -> QuerySource | None:
        return self.query

    def rewritten(self, sql: NewSql, table: NewTable = lambda _, same: same) -> Self:
        fed = self.with_inputs(lambda port: port.source.rewritten(sql, table))
        functions = tuple(
            each.model_copy(update={"query": each.query and each.query.rewritten(sql, table)})
            for each in self.functions
        )
        query = self.query and self.query.rewritten(sql, table)
        return fed.model_copy(update={"query": query, "functions": functions})

    def is_sql_on(self, ref: ConnectionRef) -> bool:
        return all(function.query for function in self.functions)

    def with_only_sql(self) -> "Source | None":
        in_sql = tuple(function for function in self.functions if function.query)
        return self.model_copy(update={"functions": in_sql}) if in_sql else None

    def implemented(self, preferred: Sequence[Engine]) -> "Source":
        # SQL comes first where it moves no rows.
        order = [*preferred, *["sql"] * bool(self.query), "polars", "pandas", "sql", "pyspark"]
        function = min(self.functions, key=lambda each: order.index(each.engine))
        if self.query and order.index("sql") <= order.index(function.engine):
            return self.query
        fed = self.with_inputs(lambda port: port.source.implemented(preferred))
        return fed.model_copy(update={"functions": (function,), "query": None})

    def with_inputs(self, source_of: Callable[[Port], "Source"]) -> Self:
        inputs = (port.model_copy(update={"source": source_of(port)}) for port in self.inputs)
        return self.model_copy(update={"inputs": tuple(inputs)})


StoredSource = TableSource | QuerySource | FileSource
Source = Annotated[StoredSource | PythonSource, Field(discriminator="kind")]


class Strategy(Model):
    mode: Literal[
        "full_refresh",
        "incremental_append",
        "incremental_merge",
        "partition_replace",
        "scd2",
        "view",
    ]
    unique_key: tuple[str, ...] = ()
    allow_empty: bool = False
    delete_missing: bool = False

    @property
    def keeps_history(self) -> bool:
        return self.mode == "scd2"


class Target(Model):
    connection: ConnectionRef
    table: Table
    strategy: Strategy
    order_by: tuple[str, ...] | None = Field(default=None, description="Columns or expressions.")
    partition_by: str | None = None
    design: Design = Design()
    column_types: dict[str, str] = {}
    contracted: bool = Field(default=False, description="`column_types` fix NULLs too.")
    on_out_of_range: OutOfRange | dict[str, OutOfRange] = "fail"
    schema_evolution: Literal["additive", "strict"] = "additive"
    on_missing_column: Literal["fail", "keep", "drop"] = "fail"
    loses_no_column: bool = Field(default=False, description="`fail` holds for a full refresh too.")
    materialized_views: Literal["maintain", "insert", "bypass", "fail"] = "maintain"
    lineage: Literal["minimal", "standard"] | None = None
    max_rejected_rows: int | None = Field(
        default=None, description="Rows that a run may set aside; null without a dead-letter queue."
    )
    shared: bool = Field(default=False, description="Another process writes this table too.")
    state_schema: str = "etl_state"
    audit: bool = True
    column_names: Literal["snake_case"] | None = None
    rename: dict[str, str] = Field(default={}, description="The source's name to the target's.")
    mask: dict[str, Mask] = {}

    @property
    def maps_columns(self) -> bool:
        return bool(self.column_names or self.rename or self.mask)

    def name_of(self, source_column: str) -> str:
        spelt = snake_case(source_column) if self.column_names else source_column
        return self.rename.get(source_column, spelt)

    def types_from(self, source: Mapping[str, str | None]) -> dict[str, str | None]:
        """A source's column types under the target's names. None for those that a mask changes."""
        named = {self.name_of(name): type for name, type in source.items()}
        return {name: None if name in self.mask else type for name, type in named.items()}


class Gate(Model):
    """A check on staged rows. The compiler makes sure that each type has the keys it needs."""

    type: GateType
    name: str
    severity: Literal["error", "warn"] = "error"
    columns: tuple[str, ...] = ()
    values: tuple[str, ...] = Field(default=(), description="Accepted values, as text.")
    threshold: int | None = None
    max_age_seconds: int | None = None
    sql: str | None = Field(default=None, description="Reads the staged rows as table `staged`.")
    to: Table | None = Field(
        default=None, description="Its `fields` must hold the columns' values."
    )
    fields: tuple[str, ...] = ()
    percent: float | None = None


class Hook(Model):
    id: str
    connection: ConnectionRef
    statements: tuple[str, ...] = Field(description="Each is sent to the server on its own.")
    separate_task: bool = False


class Step(Model):
    """One process: a source, loaded into a target."""

    name: str
    source: Source
    target: Target
    gates: tuple[Gate, ...] = ()
    pre_hooks: tuple[Hook, ...] = ()
    post_hooks: tuple[Hook, ...] = ()
    depends_on: tuple[str, ...] = Field(default=(), description="Steps of the same plan.")
    visibility: Literal["inline", "task", "group"] = "inline"

    @property
    def connections(self) -> list[ConnectionRef]:
        """The target's connection, then the source's."""
        return list(dict.fromkeys([self.target.connection, *self.source.connections]))

    def implemented(self, preferred: Sequence[Engine]) -> Self:
        return self.model_copy(update={"source": self.source.implemented(preferred)})


class Schedule(Model):
    cron: str | None = None
    timezone: str = "UTC"
    start_date: str | None = None
    catchup: bool = False
    retries: int | None = None
    pool: str | None = None


class SourceFile(Model):
    """A file that the plan was compiled from, by its path under the project root."""

    kind: FileKind
    path: str
    sha256: str


class Program(Model):
    """The text of a pipeline.py, whose digest is among the plan's files, and its hooks by name."""

    path: str
    text: str
    modules: dict[str, str] = Field(default={}, description="The files beside it, by path.")
    lifespan: str | None = None
    middleware: tuple[str, ...] = ()
    on_failure: str | None = None


class Plan(Model):
    schema_: Literal["dpone.plan.v1"] = "dpone.plan.v1"
    pipeline: str
    steps: tuple[Step, ...] = Field(description="In dependency order.")
    description: str | None = None
    domain: str | None = None
    owner: str | None = None
    tags: tuple[str, ...] = ()
    airflow: bool = False
    schedule: Schedule = Schedule()
    after: tuple[str, ...] = Field(
        default=(), description="Pipelines that this one depends on, declared or inferred."
    )
    files: tuple[SourceFile, ...] = ()
    program: Program | None = None
