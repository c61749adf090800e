"""Refuses to widen a column while a view would squeeze its new values into the old type."""

from collections.abc import Mapping

from dpone.contracts.plan import Table
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.server import one_line
from dpone.runtime.clickhouse.tables import TableInfo
from dpone.runtime.clickhouse.types import Type, holds, parse
from dpone.runtime.views.graph import Feed, Graph, Rollup, is_inner, refusal
from dpone.runtime.views.rows import Versions, plain, types_of

# For each column whose type changes, the old one and the new.
Retyped = dict[str, tuple[Type, Type]]


def require_wide_enough(graph: Graph, versions: Versions) -> None:
    """A view's result is cast to its table's types, which wraps and rounds without a word.

    Down a chain, the types are those that the values need, however wide a table between is.
    """
    if not versions.old:
        return
    before, after = (_types(info) for info in (versions.old.info, versions.new))
    reaching = dict[Table, Retyped]()
    for table, rollup in graph.rollups.items():
        reaching[table] = {}
        for feed in rollup.feeds:
            earlier = graph.rollups.get(feed.source)
            retyped = reaching[feed.source] if earlier else _retyped(before, after)
            if not any(map(feed.view.query.uses, retyped)):
                continue
            columns = _types(earlier.info) if earlier else before | after
            gave, gives = (
                _result(rollup, feed, columns | {n: pair[side] for n, pair in retyped.items()})
                for side in (0, 1)
            )
            changed, stored = _retyped(gave, gives), _types(rollup.info)
            _check(rollup, feed, {name: new for name, (_, new) in changed.items()})
            # Text holds any value, and the next view reads it as text either way.
            reaching[table] |= {
                name: pair
                for name, pair in changed.items()
                if name in stored and stored[name].name != "String"
            }


def _types(info: TableInfo) -> dict[str, Type]:
    return {name: parse(of) for name, of in types_of(info).items()}


def _retyped(before: Mapping[str, Type], after: Mapping[str, Type]) -> Retyped:
    return {name: (of, after[name]) for name, of in before.items() if after.get(name, of) != of}


def _result(rollup: Rollup, feed: Feed, columns: Mapping[str, Type]) -> dict[str, Type]:
    """The types that the view gives for rows of these `columns`."""
    values = ", ".join(
        f"materialize(defaultValueOfTypeName({sql.literal(of.text)})) AS {sql.name(name)}"
        for name, of in columns.items()
    )
    select = feed.view.query.reading(feed.named, f"SELECT {values} WHERE 0")
    described = rollup.schema.client.query(f"DESCRIBE ({select})")
    return {name: parse(one_line(of)) for name, of, *_ in described}


def _check(rollup: Rollup, feed: Feed, changed: dict[str, Type]) -> None:
    for name, gives in changed.items():
        if not (column := rollup.info.columns.get(name)):
            continue
        has, gives = plain(column.type), plain(gives)
        if has.name == "String" or holds(has, gives):
            continue
        view, wider = feed.view.name, column.type.text.replace(has.base, gives.base)
        # An inner table is read through its view, which would go on casting to the old type.
        fixed = is_inner(rollup.info.name) or rollup.info.is_in_key(name)
        in_place = not fixed and has.name != "AggregateFunction"
        raise refusal(
            f"A column of the target changes its type, so the view {view} would give"
            f" {name} as a {gives.base}, but it is a {column.type.text} in {rollup.label}.",
            f"Read {rollup.label} and not its view, which keeps the old type. To widen it, run:"
            f" ALTER TABLE {sql.table(rollup.table)} MODIFY COLUMN {sql.name(name)} {wider}"
            if in_place
            else f"If the target still has all that it should count, run `DROP VIEW {view}`, load"
            " it, and create the view again, as a hook does by itself. Otherwise copy the rollup"
            f" into a table in which {name} is a {gives.base}, and make the view anew with"
            " `TO that_table (its columns and their types)`. Or keep the column's type with"
            " column_types.",
        )
