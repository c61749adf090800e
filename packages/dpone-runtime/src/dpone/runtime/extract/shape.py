"""The columns that a load writes: the source's, matched by name to the target's."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from dpone.contracts.design import NULL_FLAG
from dpone.contracts.errors import DponeError, failure
from dpone.contracts.plan import Step
from dpone.runtime.clickhouse.tables import TableInfo
from dpone.runtime.clickhouse.types import Type, holds, parse
from dpone.runtime.clickhouse.widening import is_respelt
from dpone.runtime.extract.evolution import Evolution
from dpone.runtime.extract.lineage import added_types
from dpone.runtime.extract.renames import find_renames, renamed
from dpone.runtime.sources.changes import ROW_INTERVAL
from dpone.runtime.sources.field import Field
from dpone.runtime.sources.source import Column


@dataclass(frozen=True)
class Shape:
    """`columns` has the fields and lineage columns. The rest are changes to an existing target.

    Of those that are `retyped`, the `converted` ones need each old value checked. A table that
    `follows` its source takes the order of its columns too.
    """

    fields: tuple[Field, ...]
    columns: dict[str, Type]
    added: tuple[str, ...] = ()
    retyped: Mapping[str, Type] = dataclasses.field(default_factory=dict)
    dropped: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    converted: tuple[str, ...] = ()
    follows: bool = False
    ttl_changes: bool = False

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    @property
    def evolves(self) -> bool:
        return bool(self.added or self.retyped or self.dropped)

    def field(self, name: str) -> Field:
        return next(field for field in self.fields if field.name == name)


def choose_columns(step: Step, described: Sequence[Column]) -> list[Column]:
    """The columns that the pipeline selects. Fails if it names one that the source lacks."""
    source, target = step.source, step.target
    if twice := [name for name, count in Counter(c.name for c in described).items() if count > 1]:
        raise failure(
            "DPONE_COLUMN_REPEATED",
            f"The source gives {_listed(twice)} more than once.",
            "Give each column a name of its own with AS.",
            stage="stage",
        )
    require(source.columns or (), "columns", described)
    require(source.exclude_columns, "exclude_columns", described)
    left_out = {*source.exclude_columns, *added_types(target)}
    chosen = [
        column
        for column in described
        for names in [{column.name, column.name.removesuffix(NULL_FLAG)}]
        if not names & left_out and (source.columns is None or names & set(source.columns))
    ]
    if not chosen:
        raise _unknown("The pipeline leaves out every column.", "Correct `exclude_columns`.")
    policies = target.on_out_of_range
    require(target.strategy.unique_key, "unique_key", chosen)
    require([source.cursor] if source.cursor else [], "incremental_column", chosen)
    require(target.column_types, "column_types", chosen)
    require(policies if isinstance(policies, dict) else (), "on_out_of_range", chosen)
    for gate in step.gates:
        require([c for c in gate.columns if c not in left_out], f"the {gate.name} gate", chosen)
    for column in chosen:
        require_type(column)
    return chosen + [column for column in described if column.bookkeeping and column not in chosen]


def choose_or_explain(rules: Evolution, described: Sequence[Column]) -> list[Column]:
    """As `choose_columns`, but a column that the pipeline names may have been renamed."""
    try:
        return choose_columns(rules.step, described)
    except DponeError as error:
        left_out = rules.step.source.exclude_columns
        now = {c.name: parse(c.type or "") for c in described if c.name not in left_out}
        before = {n: of for n, of in rules.existing.items() if n in now or n in rules.loaded}
        found = find_renames(before, now)
        named = {a: b for a, b in found.items() if f"no column {a}, which" in str(error)}
        if named and rules.target.info:
            raise renamed(rules.step, rules.target.info, named) from None
        raise


def require_type(column: Column) -> None:
    if column.type is None:
        raise failure(
            "DPONE_TYPE_UNSUPPORTED",
            f"The column {column.name} has the type {column.source_type},"
            " which cannot be loaded exactly.",
            "Cast it in a SQL file, or list it under source.options.exclude_columns.",
            stage="stage",
        )


def match(rules: Evolution, columns: Sequence[Column], normalized: Mapping[str, Type]) -> Shape:
    """Matches the columns to the target's."""
    step, target, existing = rules.step, rules.target.info, rules.existing
    fields = tuple(rules.field(column, normalized) for column in columns)
    lineage = added_types(step.target)
    types = {field.name: field.type for field in fields} | lineage
    if target is None:
        return Shape(fields, types)
    types |= {name: existing[name] for name in lineage if name in existing}
    missing = {
        name: _on_missing(rules, name)
        for name in (() if rules.options.replay else rules.loaded)
        if name in existing and name not in types and name != ROW_INTERVAL
    }
    _check_lost(rules, target, {field.name: field.type for field in fields}, missing)
    kept = tuple(name for name, action in missing.items() if action == "keep")
    # A kept column becomes Nullable, or new rows would get a misleading 0 or ''.
    wanted = types | {
        name: existing[name].with_nulls(True)
        for name in kept
        if not target.columns[name].default and not target.is_referenced(name)
    }
    retyped = {name: of for name, of in wanted.items() if existing.get(name, of) != of}
    changing = [field for field in fields if field.name in retyped and rules.has_rows]
    shape = Shape(
        fields,
        types,
        added=tuple(name for name in types if name not in existing),
        retyped=retyped,
        dropped=tuple(name for name, action in missing.items() if action == "drop"),
        kept=kept,
        converted=tuple(f.name for f in changing if not _takes_cast(f, existing[f.name])),
        follows=rules.follows,
        ttl_changes=rules.ttl_changes,
    )
    _check_changes(step, shape, target)
    return shape


def _on_missing(rules: Evolution, name: str) -> str:
    sink = rules.step.target
    unasked = sink.on_missing_column == "fail" and not sink.loses_no_column
    if name in rules.chosen and (rules.afresh or (rules.follows and unasked)):
        return "drop"
    return sink.on_missing_column


def _takes_cast(field: Field, old: Type) -> bool:
    """Whether ClickHouse's own cast is exact for every old value."""
    # In another zone, the times already there would no longer show as they were written.
    shifted = field.source.wall_clock and field.type.zone != old.zone
    return holds(field.type, old) and field.type.nullable >= old.nullable and not shifted


def _check_lost(
    rules: Evolution, table: TableInfo, now: dict[str, Type], missing: Mapping[str, str]
) -> None:
    """Even `drop` stops at a rename, where rows that left the source would lose their values."""
    strategy = rules.step.target.strategy
    mirror = strategy.delete_missing and strategy.mode == "incremental_merge"
    lost = [name for name, action in missing.items() if action == "fail"]
    at_stake = [n for n, action in missing.items() if action == "drop" and not mirror]
    leaving = {*lost, *(at_stake if rules.has_rows else ())}
    before = {name: of for name, of in rules.existing.items() if name in now or name in leaving}
    if leaving and (renames := find_renames(before, now)):
        raise renamed(rules.step, table, renames)
    if lost:
        raise _drift(
            f"The source no longer gives {_listed(lost)}, which {rules.step.target.table} has.",
            "Restore it, or set sink.options.schema_evolution.on_missing_column to keep."
            " With drop, its values in every row are deleted for good.",
        )


def _check_changes(step: Step, shape: Shape, target: TableInfo) -> None:
    table = step.target.table
    gained = [name for name in shape.added if name in shape.names]
    gained = [name for name in gained if not shape.field(name).source.bookkeeping]
    if gained and step.target.schema_evolution == "strict":
        raise _drift(
            f"The source gives {_listed(gained)}, which {table} lacks.",
            "Set sink.options.schema_evolution.mode to additive, or list it under"
            " source.options.exclude_columns.",
        )
    for field in map(shape.field, shape.converted):
        old, strategy = target.columns[field.name].type, step.target.strategy
        mirror = strategy.delete_missing and strategy.mode == "incremental_merge"
        formatted = old.temporal and step.source.file_options.date_format
        respelt = is_respelt(old, field.type) or (formatted and field.type.name == "String")
        if field.key and respelt and not mirror:
            raise _drift(
                f"As text, the {old.base} keys in {field.name} may be written otherwise than the"
                f" source writes them, as 5.5 is for 5.50, and {table} would hold them twice.",
                "Keep the key's type, or load into a new table and copy over the rows that the"
                " source no longer has.",
            )
    if computed := [n for n in shape.names if n in target.columns and target.columns[n].computed]:
        raise _drift(
            f"{table} computes {_listed(computed)} itself, so the source's values have no place.",
            "List it under source.options.exclude_columns.",
        )


def require(names: Iterable[str], key: str, columns: Sequence[Column]) -> None:
    known = [column.name for column in columns]
    for name in names:
        if name not in known:
            near = [k for k in known if k.lower() == name.lower()] or get_close_matches(name, known)
            raise _unknown(
                f"The source has no column {name}, which {key} names.",
                f"Did you mean {near[0]}?" if near else f"Use one of: {', '.join(known)}.",
            )


def _listed(names: Sequence[str]) -> str:
    return f"the column{'s' * (len(names) > 1)} {', '.join(names)}"


def _unknown(message: str, fix: str) -> DponeError:
    return failure("DPONE_COLUMN_UNKNOWN", message, fix, stage="stage")


def _drift(message: str, fix: str) -> DponeError:
    return failure("DPONE_SCHEMA_DRIFT", message, fix, stage="stage")
