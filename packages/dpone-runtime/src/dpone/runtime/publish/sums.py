"""Refuses rows whose sums a SummingMergeTree would wrap round. It adds in a column's own type."""

from collections.abc import Collection, Mapping

from dpone.contracts.design import names_in
from dpone.contracts.errors import DponeError, failure
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.client import Client
from dpone.runtime.clickhouse.definition import Definition
from dpone.runtime.clickhouse.tables import TableInfo, describe_tables
from dpone.runtime.clickhouse.types import Type
from dpone.runtime.extract.attempt import Attempt

_SUMMING = "SummingMergeTree"


def require_sums_fit(
    attempt: Attempt, candidate: str, staged: str, old: TableInfo | None, *, copied: bool
) -> None:
    """The `old` table's rows were `copied` if its design changed, so they may now fold too."""
    target = attempt.step.target
    if target.strategy.unique_key or (target.design.family or (old and old.family)) != _SUMMING:
        return
    info = describe_tables(attempt.schema, [candidate]).get(candidate)
    if not (info and (summed := summed_columns(info))):
        return
    sources: dict[str, Collection[str]] = {staged: attempt.shape.columns}
    if old and copied:
        sources[old.name] = old.columns
    for table, given in sources.items():
        rows = attempt.schema.sql(table)
        if name := overflowing(attempt.schema.client, info, summed, rows, given):
            place = "in sink.options.column_types or in its contract"
            fix = f"Declare {name} as {wider(summed[name])}, {place}."
            raise overflow(str(target.table), name, summed[name], fix)


def summed_columns(info: TableInfo) -> dict[str, Type]:
    """The integers and decimals that the table's engine adds up."""
    if info.family != _SUMMING:
        return {}
    listed = names_in(Definition.parse(info.definition).engine.partition("(")[2])
    return {
        name: column.type
        for name, column in info.columns.items()
        if column.type.exact_number and not info.is_in_key(name) and (name in listed or not listed)
    }


def overflowing(
    client: Client, info: TableInfo, summed: Mapping[str, Type], rows: str, given: Collection[str]
) -> str | None:
    """A `summed` column that would wrap, if the table held these `rows` of the `given` columns."""
    defaults = ", ".join(
        f"CAST({column.default or f'defaultValueOfTypeName({of})'}, {of}) AS {sql.name(name)}"
        for name, column in info.columns.items()
        if name not in given and (of := sql.literal(column.type.text))
    )
    keys = ", ".join(filter(None, (info.partition_key, info.sorting_key))).replace(" DESC", "")
    faults = ", ".join(_overflows(name, of) for name, of in summed.items())
    found = client.query(
        f"{defaults and f'WITH {defaults} '}SELECT indexOf([{faults}], 1) AS __dpone__column"
        f" FROM {rows} GROUP BY {keys} HAVING __dpone__column > 0 LIMIT 1"
    )
    return list(summed)[found[0][0] - 1] if found else None


def overflow(table: str, column: str, of: Type, fix: str) -> DponeError:
    return failure(
        "DPONE_SUM_OVERFLOW",
        f"The rows of one sort key add up to more than the {of.base} of {column} can hold, and"
        f" {_SUMMING} would store a wrong total in {table}.",
        fix,
        stage="publish",
    )


def _overflows(name: str, of: Type) -> str:
    """Gains and losses are added apart, since rows may fold in any order."""
    wide = sql.literal(f"Decimal(76, {of.scale})" if of.family == "decimal" else "Int256")
    value = f"CAST(ifNull({sql.name(name)}, 0), {wide})"
    least, most = (f"CAST('{each:f}', {wide})" for each in of.limits)
    if of.name == "UInt256":  # No type is wider.
        return "0"
    return f"sumIf({value}, {value} < 0) < {least} OR sumIf({value}, {value} > 0) > {most}"


def wider(of: Type) -> str:
    if of.family == "decimal":
        return f"Decimal({38 if of.limits[1].adjusted() + of.scale < 37 else 76}, {of.scale})"
    return "Int64" if of.limits[1] < 2**32 else "Int256"
