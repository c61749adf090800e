"""Refuses rows whose sums a table's engine would wrap round. It adds in a column's own type."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from dpone.contracts.design import listed, names_in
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
_NUMBER = re.compile(r"U?Int\d+|Decimal\([^)]*\)")


@dataclass(frozen=True)
class Total:
    """The engine adds this `value` of a `column` in the type `of`, apart for each `map_key`."""

    column: str
    of: Type
    value: str
    map_key: str = ""

    def wider(self, info: TableInfo) -> str:
        """The column's type, with room for a greater total."""
        of, column = self.of, info.columns[self.column].type
        if _is_widest(of):
            wide = "Float64"
        elif of.family == "decimal":
            wide = f"Decimal({38 if of.limits[1].adjusted() + of.scale < 37 else 76}, {of.scale})"
        else:
            wide = "Int64" if of.limits[1] < 2**32 else "Int256"
        if self.map_key:
            return _NUMBER.sub(lambda each: wide if each[0] == of.base else each[0], column.text)
        return _NUMBER.sub(wide, column.text, count=1)


def require_sums_fit(
    attempt: Attempt, candidate: str, staged: str, old: TableInfo | None, *, copied: bool
) -> None:
    """The `old` table's rows were `copied` if its design changed, so they may now fold too."""
    target = attempt.step.target
    family = target.design.family or (old and old.family)
    if target.strategy.unique_key or family not in (_SUMMING, _AGGREGATING):
        return
    info = describe_tables(attempt.schema, [candidate]).get(candidate)
    if not (info and (summed := totals_in(info))):
        return
    sources: dict[str, Collection[str]] = {staged: attempt.shape.columns}
    if old and copied:
        sources[old.name] = old.columns
    for table, given in sources.items():
        rows = attempt.schema.sql(table)
        if total := overflowing(attempt.schema.client, info, summed, rows, given):
            place = "in sink.options.column_types or in its contract"
            fix = f"Declare {total.column} as {total.wider(info)}, {place}."
            raise overflow(str(target.table), total, fix)


def totals_in(info: TableInfo) -> list[Total]:
    """The integers and decimals that the engine adds up."""
    if info.family not in (_SUMMING, _AGGREGATING):
        return []
    named = names_in(Definition.parse(info.definition).engine.partition("(")[2])
    found = list(_nested_totals(info)) if info.family == _SUMMING else []
    for name, column in info.columns.items():
        if info.is_in_key(name) or column.default_kind in ("ALIAS", "EPHEMERAL"):
            continue
        of, value = column.type, sql.name(name)
        function, _, stored = of.arguments.partition(", ")
        if of.name == "SimpleAggregateFunction" and function in ("sumMap", "sumMappedArrays"):
            kinds = [*members(parse(stored)).values()]
            if stored.startswith("Map"):
                arrays = {f"mapKeys({value})": kinds[0], f"mapValues({value})": kinds[1]}
            else:
                arrays = {f"{value}.{n}": each.element or each for n, each in enumerate(kinds, 1)}
            key, *values = arrays
            found += [_map_total(name, arrays[each], each, [key]) for each in values]
        elif (info.family == _SUMMING or _total(of) != of) and (name in named or not named):
            value = f"finalizeAggregation({value})" if of.name == "AggregateFunction" else value
            found.append(Total(name, _total(of), f"ifNull({value}, 0)"))
    return [total for total in found if total.of.exact_number]


def _nested_totals(info: TableInfo) -> Iterator[Total]:
    """A Nested whose name ends in Map is summed as one, whichever columns the engine lists.

    Its key is its first column, with those that end in ID, Key or Type.
    """
    arrays = {n: c.type.element for n, c in info.columns.items() if c.type.element}
    for nested in sorted({name.partition(".")[0] for name in arrays}):
        names = [name for name in arrays if name.startswith(f"{nested}.")]
        keys = [name for name in names if name == names[0] or name.endswith(("ID", "Key", "Type"))]
        values = {name: arrays[name] for name in names if name not in keys}
        numbers = all(of.exact_number or of.family == "float" for of in values.values())
        if nested.endswith("Map") and numbers and not any(map(info.is_in_key, names)):
            for name, of in values.items():
                yield _map_total(name, of, sql.name(name), [*map(sql.name, keys)])


def _map_total(column: str, of: Type, values: str, keys: Sequence[str]) -> Total:
    entry = f"arrayJoin(arrayZip({values}, arrayZip({', '.join(keys)})))"
    return Total(column, of, f"ifNull({entry}.1, 0)", f"{entry}.2")


def members(of: Type) -> dict[str | int, Type]:
    """Those of a tuple or a map, by name or else by place."""
    found: dict[str | int, Type] = {}
    for place, item in enumerate(listed(of.arguments), 1):
        named = len(item) > 1 and item[1].word != "("
        text = of.arguments[item[named].start : item[-1].end]
        found[item[0].value if named else place] = parse(text)
    return found


def _total(of: Type) -> Type:
    """The type in which a state of `sum` adds. Any other type is returned as it is."""
    if of.name == "SimpleAggregateFunction" and of.arguments.startswith("sumWithOverflow, "):
        return parse(of.arguments.partition(", ")[2])
    if not (of.name.endswith("AggregateFunction") and (state := _SUM_STATE.match(of.arguments))):
        return of
    term = parse(state[1])
    return for_sums(term) if term.exact_number else of


def surely_fit(client: Client, summed: Sequence[Total], rows: str) -> bool:
    """Whether these rows would fit even under one key. It groups nothing, so it is cheap."""
    tests = (
        " OR ".join(_may_overflow(total.value, total.of) for total in totals)
        for totals in _by_map(summed).values()
    )
    return not any(client.query(f"SELECT {test} FROM {rows}")[0][0] for test in tests)


def overflowing(
    client: Client, info: TableInfo, summed: Sequence[Total], rows: str, given: Collection[str]
) -> Total | None:
    """A total that would wrap, if the table held these `rows` of the `given` columns."""
    defaults = ", ".join(
        f"CAST({column.default or f'defaultValueOfTypeName({of})'}, {of}) AS {sql.name(name)}"
        for name, column in info.columns.items()
        if name not in given and (of := sql.literal(column.type.text))
    )
    for map_key, totals in _by_map(summed).items():
        keys = ", ".join(filter(None, (info.partition_key, info.sorting_key, map_key)))
        faults = ", ".join(_overflows(total.value, total.of) for total in totals)
        if found := client.query(
            f"{defaults and f'WITH {defaults} '}SELECT indexOf([{faults}], 1) AS __dpone__column"
            f" FROM {rows} GROUP BY {keys.replace(' DESC', '') or '0 + 0'}"
            " HAVING __dpone__column > 0 LIMIT 1"
        ):
            return totals[int(found[0][0]) - 1]
    return None


def _by_map(summed: Sequence[Total]) -> dict[str, list[Total]]:
    """A map's entries multiply the rows, so each map needs a query of its own."""
    return {one.map_key: [t for t in summed if t.map_key == one.map_key] for one in summed}


def overflow(table: str, total: Total, fix: str) -> DponeError:
    of, column = total.of, total.column
    return failure(
        "DPONE_SUM_OVERFLOW",
        f"The rows of one sort key add up to more than the {of.base} of {column} can hold, and"
        f" the engine of {table} would store a wrong total.",
        fix,
        stage="publish",
    )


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
