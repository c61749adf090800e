"""The top-level keys of each file that makes up a pipeline."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, GetJsonSchemaHandler

from dpone.manifest.grammar.process import ClickHouseType, Process
from dpone.manifest.grammar.schedule import Schedule, Verify
from dpone.manifest.grammar.values import Block, Id, Label, Name, Names, Text, key, matching

MAX_FRAGMENTS = 500


class _AsProcess:
    """A process is checked on its own, once its defaults and templates are filled in.

    So the files that hold one take any value, and only their JSON Schemas describe it.
    """

    def __get_pydantic_json_schema__(self, _: Any, handler: GetJsonSchemaHandler) -> Any:
        Process.model_rebuild()
        return handler(Process.__pydantic_core_schema__)


def _short_for(name: str, written: Any) -> BeforeValidator:
    """Lets a plain value be written in place of a map that has only this key."""
    return BeforeValidator(lambda v: v if isinstance(v, dict) else {name: v}, written)


Later = Annotated[Any, _AsProcess()]
Sha256 = Annotated[
    Text, matching("[0-9a-f]{64}", "This is not a SHA-256 digest.", "Write its 64 hex digits.")
]


class Authoring(Block):
    mode: Literal["classic", "flow", "folder"] | None = key("How the pipeline is written.", None)
    source: Name | None = key("The path of this very file under the project root.", None)


class RecipeReference(Block):
    name: Name = key("The recipe's name.")
    version: Name | None = key("The recipe's version.", None)
    sha256: Sha256 | None = key("The digest of the recipe's file.", None)


RecipeOrName = Annotated[RecipeReference, _short_for("name", str | RecipeReference)]


class Metadata(Block):
    id: Id | None = key("The pipeline's ID; by default the name of its folder or file.", None)
    description: Text | None = key("What the pipeline is for.", None)
    domain: Name | None = key("The business area that it belongs to.", None)
    owner: Name | None = key("The team or person who answers for it.", None)
    tags: Names = key("Labels for selectors and for Airflow.", [])
    airflow: bool | None = key("Whether it becomes a DAG; by default as dpone.yaml says.", None)
    recipe: RecipeOrName | None = key("The recipe that it was scaffolded from.", None)


class FlowMetadata(Metadata):
    id: Id = key("The pipeline's ID, such as orders_daily.")


class Header(Block):
    authoring: Authoring | None = key("Declares this file as the one primary source.", None)
    metadata: Metadata | None = key("The pipeline's identity.", None)
    schedule: Schedule | None = key("When Airflow runs the pipeline.", None)
    verify: Verify | None = key("A DAG of its own that verifies the pipeline.", None)
    vars: dict[str, Any] = key("Values for templates, added to those of dpone.yaml.", {})


# What a pipeline says of itself in every authoring mode.
SETTINGS = ("metadata", "schedule", "verify", "vars")


class Flow(Header):
    """A pipeline written as a list of processes."""

    kind: Literal["dpone.flow.v1"] = key("Always dpone.flow.v1.")
    metadata: FlowMetadata = key("The pipeline's identity, such as {id: orders_daily}.")
    processes: list[Later] = key("The loads, each from a source to a sink.", [])
    fragments: Names = key("In folder mode: files of more processes, relative to this one.", [])


class Fragment(Block):
    """Processes that a pipeline in folder mode lists under `fragments`."""

    kind: Literal["dpone.flow-fragment.v1"] = key("Always dpone.flow-fragment.v1.")
    processes: list[Later] = key("The loads, each from a source to a sink.", min_length=1)


class Bare(Header, Process):
    """A pipeline of one process, named after its file."""

    name: Label | None = key("The process's name; by default the pipeline's ID.", None)  # type: ignore[assignment]


class Naming(Block):
    sink_dataset: Name | None = key("A template for each target's database.", None)
    sink_table: Name | None = key("A template for each target's name.", None)
    process_name: Name | None = key("A template for each process's name.", None)


class TableEntry(Block):
    table: Name = key("The source table or, for a file or a query, the target.")
    id: Name | None = key("The process's name.", None)
    overrides: Later | None = key("Keys of a process, merged over the defaults.", None)


TableOrName = Annotated[TableEntry, _short_for("table", str | int | TableEntry)]


class SchemaEntry(Block):
    tables: list[TableOrName] = key("A name, or a map, for each table.", min_length=1)


class Batch(Header):
    """A pipeline written as tables that share defaults; also the form that all others take."""

    kind: Literal["dpone.batch.v1"] = key("Always dpone.batch.v1.")
    naming: Naming | None = key("Templates over src_schema, src_table and the vars.", None)
    defaults: Later | None = key("Keys of a process that every table starts from.", None)
    schemas: dict[str, SchemaEntry] = key("The tables to load, by source schema.", min_length=1)


class Columns(Block):
    """The columns of a pipeline's sources, for checks and tests that have no database."""

    schema_: Literal["dpone.columns.v1"] = key("Always dpone.columns.v1.")
    tables: dict[str, dict[str, ClickHouseType | None]] = key(
        "For each schema.table, the ClickHouse type of each column, or null if it has none."
    )
