"""Refuses rows whose sums a table's engine would wrap round. It adds in a column's own type."""

import re
from collections.abc import Collection, Mapping

from dpone.contracts.design import names_in
from dpone.contracts.errors import DponeError, failure
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.client import Client
from dpone.runtime.clickhouse.definition import Definition
from dpone.runtime.clickhouse.tables import TableInfo, describe_tables
from dpone.runtime.clickhouse.types import Type, parse
from dpone.runtime.clickhouse.widening import for_sums
from dpone.runtime.extract.attempt import Attempt

_SUMMING, _AGGREGATING = "SummingMergeTree", "AggregatingMergeTree"
_SUM_STATE = re.compile(r"sum(?:If)?, (\w+(?:\([^)]*\)+)?)")
# A sum in floats that stays under this share of a limit is within it, however it was rounded.
_SURELY = 0.999999


def require_sums_fit(
    attempt: Attempt, candidate: str, staged: str, old: TableInfo | None, *, copied: bool
) -> None:
    """The `old` table's rows were `copied` if its design changed, so they may now fold too."""
    target = attempt.step.target
    family = target.design.family or (old and old.family)
    if target.strategy.unique_key or family not in (_SUMMING, _AGGREGATING):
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
            fix = f"Declare {name} as {wider(info.columns[name].type)}, {place}."
            raise overflow(str(target.table), name, summed[name], fix)


def summed_columns(info: TableInfo) -> dict[str, Type]:
    """The columns of integers and decimals that the engine adds up, with their totals' types."""
    if info.family not in (_SUMMING, _AGGREGATING):
        return {}
    listed = names_in(Definition.parse(info.definition).engine.partition("(")[2])
    return {
        name: total
        for name, column in info.columns.items()
        if (total := _total(column.type)).exact_number
        and (info.family == _SUMMING or total != column.type)
        and not (info.is_in_key(name) or column.default_kind in ("ALIAS", "EPHEMERAL"))
        and (name in listed or not listed)
    }


def _total(of: Type) -> Type:
    """The type in which a state of `sum` adds. Any other type is returned as it is."""
    if not (of.name.endswith("AggregateFunction") and (state := _SUM_STATE.match(of.arguments))):
        return of
    term = parse(state[1])
    return for_sums(term) if term.exact_number else of


def surely_fit(client: Client, info: TableInfo, summed: Mapping[str, Type], rows: str) -> bool:
    """Whether these rows would fit even under one key. It groups nothing, so it is cheap."""
    tests = " AND ".join(f"NOT {_may_overflow(_value(info, n), of)}" for n, of in summed.items())
    return bool(client.query(f"SELECT {tests} FROM {rows}")[0][0])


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
    faults = ", ".join(_overflows(_value(info, name), of) for name, of in summed.items())
    found = client.query(
        f"{defaults and f'WITH {defaults} '}SELECT indexOf([{faults}], 1) AS __dpone__column"
        f" FROM {rows} GROUP BY {keys or '0 + 0'} HAVING __dpone__column > 0 LIMIT 1"
    )
    return list(summed)[found[0][0] - 1] if found else None


def overflow(table: str, column: str, of: Type, fix: str) -> DponeError:
    return failure(
        "DPONE_SUM_OVERFLOW",
        f"The rows of one sort key add up to more than the {of.base} of {column} can hold, and"
        f" the engine of {table} would store a wrong total.",
        fix,
        stage="publish",
    )


def _value(info: TableInfo, name: str) -> str:
    is_state = info.columns[name].type.name == "AggregateFunction"
    return f"ifNull({f'finalizeAggregation({sql.name(name)})' if is_state else sql.name(name)}, 0)"


def _may_overflow(value: str, of: Type) -> str:
    return f"sum(abs(toFloat64({value}))) > {float(of.limits[1]) * _SURELY}"


def _overflows(value: str, of: Type) -> str:
    """Gains and losses are added apart, since rows may fold in any order."""
    if _is_widest(of):
        return _may_overflow(value, of)
    wide = sql.literal(f"Decimal(76, {of.scale})" if of.family == "decimal" else "Int256")
    value = f"CAST({value}, {wide})"
    least, most = (f"CAST('{each:f}', {wide})" for each in of.limits)
    return f"sumIf({value}, {value} < 0) < {least} OR sumIf({value}, {value} > 0) > {most}"


def _is_widest(of: Type) -> bool:
    return of.limits[1].adjusted() + of.scale >= 75


def wider(column: Type) -> str:
    """The column's type, with room for a greater total."""
    of = _total(column)
    if _is_widest(of):
        wide = "Float64"
    elif of.family == "decimal":
        wide = f"Decimal({38 if of.limits[1].adjusted() + of.scale < 37 else 76}, {of.scale})"
    else:
        wide = "Int64" if of.limits[1] < 2**32 else "Int256"
    return re.sub(r"U?Int\d+|Decimal\([^)]*\)", wide, column.text, count=1)
