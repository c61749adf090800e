"""Puts a pipeline's keys and design into a table's definition, and creates such a table."""

from collections.abc import Container
from dataclasses import replace
from difflib import get_close_matches

from dpone.contracts.design import AGGREGATING, Design, listed, names_in
from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.plan import Target
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.client import ClickHouseError
from dpone.runtime.clickhouse.definition import ColumnDefinition, Definition
from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.clickhouse.scratch import Scratch
from dpone.runtime.clickhouse.tables import TableInfo, describe_tables
from dpone.runtime.clickhouse.types import Type, parse
from dpone.runtime.extract.attempt import Attempt
from dpone.runtime.extract.ttl import safe_ttl

_PLAIN_COLUMNS = "allow_dimensions_outside_sorting_key"
_INTEGER_BYTES = {"Int32": 4, "Int64": 8}


def new_definition(attempt: Attempt, info: TableInfo | None) -> Definition:
    """That of a table made from the pipeline alone, but for the columns that `info` keeps."""
    target, shape = attempt.step.target, attempt.shape
    types = dict(shape.columns)
    types |= {n: shape.retyped.get(n) or info.columns[n].type for n in shape.kept if info}
    codecs = {name: default_codec(target, name, of) for name, of in types.items()}
    definition = Definition(
        {name: ColumnDefinition(of.text, codec=codecs[name]) for name, of in types.items()},
        {"ENGINE": attempt.schema.engine(), **_keys(target, types, anew=True)},
        settings={"allow_nullable_key": "1"},
    )
    apply_design(attempt.schema, definition, target.design, Design())
    return definition


def default_codec(target: Target, column: str, of: Type) -> str:
    """A merge may read all of the column that leads the sort key, to find its rows.

    Stored as differences, sorted integers take a small part of the room, and read thrice as fast.
    """
    leads = column in (target.order_by or target.strategy.unique_key)[:1]
    width = _INTEGER_BYTES.get(of.name.removeprefix("U"))
    plain = "LowCardinality" not in of.text
    return f"Delta({width}), Default" if leads and width and plain else ""


def apply_design(
    schema: Schema, table: Definition, design: Design, before: Design, *, own_ttl: bool = True
) -> None:
    """Takes out what was declared `before`, and puts in what is declared now.

    A TTL that is not yet the pipeline's `own` goes in as written, to be compared with the table's.
    """
    engine = design.engine or ("MergeTree" if before.engine else table.engine)
    # A Replicated or Shared database refuses a path in Keeper, and picks its own.
    if engine != table.engine or not schema.cluster:
        table.clauses["ENGINE"] = schema.engine(engine)
    if before.ttl:
        table.clauses.pop("TTL", None)
    if design.ttl:
        types = {name: parse(column.type) for name, column in table.columns.items()}
        table.clauses["TTL"] = safe_ttl(design.ttl, types) if own_ttl else design.ttl
    if unknown := sorted(design.codecs.keys() - table.columns.keys()):
        near = get_close_matches(unknown[0], table.columns, n=1)
        fix = f"Did you mean {near[0]}?" if near else "Remove it."
        raise _invalid(f"The table has no column {unknown[0]}, which `codecs` names.", fix)
    for name in table.columns.keys() & {*before.codecs, *design.codecs}:
        table.columns[name].codec = design.codecs.get(name, "")
    table.indexes = {n: i for n, i in table.indexes.items() if n not in before.indexes}
    table.indexes |= design.indexes
    table.settings = {n: v for n, v in table.settings.items() if n not in before.settings}
    table.settings |= {
        name: sql.literal(value) if isinstance(value, str) else str(value)
        for name, value in design.settings.items()
    }
    if design.comment or before.comment:
        table.comment = sql.literal(design.comment) if design.comment else ""


def changed_keys(
    schema: Schema, target: Target, info: TableInfo, *, anew: bool = False
) -> dict[str, str]:
    """The clauses for the keys that the pipeline asks for, and that the table lacks.

    A table that is made `anew` also gets the default for a key that is not declared.
    """
    actual = {"ORDER BY": info.sorting_key, "PARTITION BY": info.partition_key}
    return {
        clause: wanted
        for clause, wanted in _keys(target, info.columns, anew=anew).items()
        if _normalized(schema, wanted) != _normalized(schema, actual[clause])
    }


def create_designed(attempt: Attempt, role: str, definition: Definition) -> str:
    """A work table that is to take the target's place."""
    scratch, target = attempt.scratch, attempt.step.target
    require_foldable(attempt, definition)
    try:
        name = _create(scratch, role, definition)
    except ClickHouseError as error:
        if error.exit_code != Exit.INVALID:
            raise
        shape = attempt.shape
        changing = ", ".join([*shape.dropped, *shape.retyped])
        raise _invalid(
            f"ClickHouse refuses the definition of {target.table}"
            + f", in which {changing} would change" * bool(changing)
            + f". {error}",
            "Correct the keys and design under sink.options."
            + " If something that was added by hand reads such a column, remove that, or keep the"
            " column with column_types or schema_evolution.on_missing_column." * bool(changing),
        ) from None
    if target.design.settings and (info := describe_tables(attempt.schema, [name]).get(name)):
        # The server takes a query's setting for this one statement, without a word.
        taken = Definition.parse(info.definition).settings
        if lost := sorted(target.design.settings.keys() - taken.keys()):
            fix = "Move it to the connection's options."
            raise _invalid(f"{lost[0]} is a setting of queries, and not of a table.", fix)
    if not definition.keeps_every_row:
        scratch.uncounted.add(name)
    return name


def _create(scratch: Scratch, role: str, definition: Definition) -> str:
    """Newer servers ask for a word that plain columns are safe, and older ones refuse it."""
    try:
        return scratch.create(role, str(definition))
    except ClickHouseError as error:
        if _PLAIN_COLUMNS not in error.detail or _PLAIN_COLUMNS in definition.settings:
            raise
    settings = definition.settings | {_PLAIN_COLUMNS: "1"}
    return scratch.create(role, str(replace(definition, settings=settings)))


def require_foldable(attempt: Attempt, table: Definition) -> None:
    """Of a column that it neither sorts by nor adds up, an engine keeps any one row's value."""
    family, _, summed = table.engine.partition("(")
    if family not in AGGREGATING or attempt.step.target.strategy.unique_key:
        return
    partition = table.clauses.get("PARTITION BY", "")
    keys = names_in(table.clauses["ORDER BY"])
    # Only a plain column counts: partitions by toYYYYMM(day) do not keep a month's days apart.
    items = listed(partition.lstrip("(").replace(")", " "))
    keys |= {item[0].value for item in items if len(item) == 1}

    def is_added_up(name: str) -> bool:
        of = attempt.shape.columns[name]
        number = of.exact_number or of.family == "float"
        named = (not summed or name in names_in(summed)) and name not in names_in(partition)
        return "AggregateFunction" in of.name or (family != AGGREGATING[1] and number and named)

    if loose := [n for n in attempt.shape.names if n not in keys and not is_added_up(n)]:
        raise failure(
            "DPONE_TARGET_ENGINE_UNSUPPORTED",
            f"{family} would keep the {', '.join(loose)} of any one of the rows that it folds in"
            f" {attempt.step.target.table}.",
            "Add each to order_by, or select it with a -State or -SimpleState function. If no two"
            " rows share the sort key, say so with unique_key.",
            stage="publish",
            exit_code=Exit.SAFETY,
        )


def _keys(target: Target, columns: Container[str], *, anew: bool) -> dict[str, str]:
    keys, parts = {}, target.order_by
    if parts is not None or anew:
        default = map(sql.name, target.strategy.unique_key)
        named = default if parts is None else (sql.name(p) if p in columns else p for p in parts)
        keys["ORDER BY"] = f"({text})" if (text := ", ".join(named)) else "tuple()"
    if target.partition_by or anew:
        keys["PARTITION BY"] = f"({target.partition_by}\n)" if target.partition_by else ""
    return keys


def _normalized(schema: Schema, key: str) -> str:
    """A key without the spaces, quotes and brackets in which two spellings of it may differ."""
    if not key:
        return ""
    text = schema.value(f"SELECT formatQuerySingleLine({sql.literal(f'SELECT ({key}{chr(10)})')})")
    return str(text).removeprefix("SELECT ").replace("(", "").replace(")", "").removeprefix("tuple")


def _invalid(message: str, fix: str) -> DponeError:
    return failure("DPONE_DESIGN_INVALID", message, fix, stage="stage")
